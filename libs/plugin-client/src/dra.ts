import type { Channel, Env } from '@caulk/env';
import { type ClientClass, hasStatus, status } from '@caulk/grpc';
import { type Claim, type Device, DRAPluginClient, DRAPluginService } from '@caulk/proto/dra';
import {
  type DeviceHealth,
  DRAResourceHealthClient,
  DRAResourceHealthService,
} from '@caulk/proto/dra-health';
import type { Scope } from '@caulk/scope';
import { makeGenericClientConstructor, type ServiceDefinition } from '@grpc/grpc-js';
import { dial } from './dial.js';
import { clip, quote, step } from './errors.js';

/** The kubelet's deadline for a prepare or an unprepare. */
export const DRA_CALL_TIMEOUT_MS = 45_000;
const DIAL_TIMEOUT_MS = 5_000;
const CDI_ID = /^[A-Za-z][\w.-]*\/[A-Za-z][\w.-]*=[A-Za-z0-9]([\w.:-]*[A-Za-z0-9])?$/;

export interface DraEndpoint {
  endpoint: string;
  /** As `chooseDraVersion` gives it. */
  version: string;
}

export type DraClaim = Claim;
export type DraDevice = Device;

/** What a driver said of one claim. It is undone or done only if there is no `error`. */
export interface DraResult {
  error?: string;
  devices: DraDevice[];
}

/** The versions of a service differ only in their package. */
function inPackage<S extends ServiceDefinition>(service: S, from: string, to: string): S {
  const methods = Object.entries(service).map(([name, method]) => [
    name,
    { ...method, path: method.path.replace(`${from}.`, `${to}.`) },
  ]);
  return Object.fromEntries(methods) as S;
}

/** The results by claim UID, one for each claim. It throws if the call as a whole has failed. */
export async function prepareDraClaims(
  parent: Scope,
  env: Env,
  driver: DraEndpoint,
  claims: DraClaim[],
  timeoutMs = DRA_CALL_TIMEOUT_MS,
): Promise<Map<string, DraResult>> {
  await using scope = parent.child('dra-call', 'prepare');
  const connection = await connectTo(scope, env, driver, timeoutMs);
  const call = connection.call('nodePrepareResources', { claims }, { timeoutMs });
  const what = 'NodePrepareResources';
  return resultsOf(what, claims, (await step(what, timeoutMs, call)).claims);
}

/** As `prepareDraClaims`, with no devices. */
export async function unprepareDraClaims(
  parent: Scope,
  env: Env,
  driver: DraEndpoint,
  claims: DraClaim[],
  timeoutMs = DRA_CALL_TIMEOUT_MS,
): Promise<Map<string, DraResult>> {
  await using scope = parent.child('dra-call', 'unprepare');
  const connection = await connectTo(scope, env, driver, timeoutMs);
  const call = connection.call('nodeUnprepareResources', { claims }, { timeoutMs });
  const what = 'NodeUnprepareResources';
  return resultsOf(what, claims, (await step(what, timeoutMs, call)).claims);
}

/** Resolves false if the driver has no health service, and true if it ended the stream. */
export async function watchDraHealth(
  parent: Scope,
  { sockets }: Env,
  endpoint: string,
  onReport: (devices: DeviceHealth[]) => void,
): Promise<boolean> {
  const v1 = clientOf<typeof DRAResourceHealthClient>(
    inPackage(DRAResourceHealthService, 'v1alpha1', 'v1'),
    'v1.DRAResourceHealth',
  );
  for (const client of [DRAResourceHealthClient, v1]) {
    await using connection = sockets.connect(parent, client, endpoint);
    try {
      for await (const { devices } of connection.stream('nodeWatchResources', {})) {
        onReport(devices);
      }
      return true;
    } catch (error) {
      if (!hasStatus(error, status.UNIMPLEMENTED)) throw error;
    }
  }
  return false;
}

async function connectTo(
  scope: Scope,
  { sockets }: Env,
  { endpoint, version }: DraEndpoint,
  timeoutMs: number,
): Promise<Channel<DRAPluginClient>> {
  const client: ClientClass<DRAPluginClient> = version.startsWith('v1beta1.')
    ? clientOf<typeof DRAPluginClient>(
        inPackage(DRAPluginService, 'v1', 'v1beta1'),
        'k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin',
      )
    : DRAPluginClient;
  const connection = sockets.connect(scope, client, endpoint);
  await dial(sockets, connection, 'the DRA driver', Math.min(timeoutMs, DIAL_TIMEOUT_MS));
  return connection;
}

// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
function clientOf<Class>(service: ServiceDefinition, name: string): Class {
  return makeGenericClientConstructor(service, name) as Class;
}

function resultsOf(
  what: string,
  claims: DraClaim[],
  answers: Partial<Record<string, { error: string; devices?: DraDevice[] }>>,
): Map<string, DraResult> {
  const unknown = Object.keys(answers).find((key) => !claims.some(({ uid }) => uid === key));
  if (unknown !== undefined) {
    throw new Error(
      `${what} returned result for unknown claim UID ${quote(unknown)}: key each result by the UID in the request`,
    );
  }
  const resultOf = ({ uid, name }: DraClaim): DraResult => {
    const answer = answers[uid];
    if (!answer) {
      return { error: `${what} skipped ResourceClaim ${name}: answer for each claim`, devices: [] };
    }
    const { error, devices = [] } = answer;
    const badId = devices.flatMap((each) => each.cdiDeviceIds).find((id) => !CDI_ID.test(id));
    const fault = error
      ? clip(error, 1_000)
      : badId !== undefined && `the CDI device ID ${quote(badId)} is not VENDOR/CLASS=NAME`;
    if (!fault) return { devices };
    return { error: `${what} failed for ResourceClaim ${name}: ${fault}`, devices: [] };
  };
  return new Map(claims.map((claim) => [claim.uid, resultOf(claim)]));
}
