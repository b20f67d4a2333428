import { BusError } from '@caulk/bus';
import {
  claimPrepared,
  type PrepareClaimsReply,
  type PrepareClaimsRequest,
  readResourceClaim,
  type ResourceClaim,
} from '@caulk/contracts';
import { prepareDraClaims } from '@caulk/plugin-client/dra';
import { messageOf, type Scope, TimeoutError } from '@caulk/scope';
import { catchUp, type ClaimContext, type Demand, mayRun } from './context.js';
import {
  allocationOf,
  type ClaimRecord,
  devicesOf,
  driversOf,
  keyOf,
  newRecord,
  type Part,
  whyNotUsable,
} from './record.js';

/** A call that takes longer goes on, and the next request waits for the same one. */
const ANSWER_MS = 10_000;
const MAX_EVENT_DEVICES = 100;

type Request = PrepareClaimsRequest;

export async function prepare(
  call: Scope,
  context: ClaimContext,
  request: Request,
): Promise<PrepareClaimsReply> {
  const demand: Demand = { request, message: context.demands.get(request.pod.uid)?.message };
  try {
    if (!isListed(context, request)) await catchUp(call, context.runs);
    requireListed(context, request);
    context.demands.set(request.pod.uid, demand);
    const held =
      (request.running && heldBy(context, request)) ||
      (await context.metrics.operation('Prepare', attempt(call, context, request)));
    demand.message = undefined;
    const claims = held.map((record) => ({ name: record.claim.name, devices: devicesOf(record) }));
    return { outcome: 'prepared', claims };
  } catch (error) {
    call.throwIfAborted();
    demand.message = messageOf(error);
    return { outcome: 'waiting', message: demand.message };
  }
}

function isListed({ runs }: ClaimContext, { run, pod }: Request): boolean {
  return runs.current?.runs.some((each) => each.run === run && each.pod.uid === pod.uid) ?? false;
}

/** The fence against a late request: only a pod that is in `runs` joins a claim. */
function requireListed(context: ClaimContext, request: Request): void {
  if (!isListed(context, request)) throw new Error('pod-runner does not list the pod as running');
}

/** The pod's records, if it is in each, and each driver has named its devices. */
function heldBy({ records }: ClaimContext, { pod, claims }: Request): ClaimRecord[] | undefined {
  const held = claims.flatMap(({ name }) => {
    const record = records.get(keyOf({ namespace: pod.namespace, name }));
    if (!record?.pods.has(pod.uid) || record.unpreparing) return [];
    record.pods.set(pod.uid, pod.name);
    return [...record.parts.values()].every(({ devices }) => devices) ? record : [];
  });
  return held.length === claims.length ? held : undefined;
}

async function attempt(
  call: Scope,
  context: ClaimContext,
  request: Request,
): Promise<ClaimRecord[]> {
  const { pod, claims } = request;
  const read = await Promise.all(claims.map(({ name }) => readClaim(call, context, pod, name)));
  const joined = join(context, request, read);
  // No driver hears of a claim that a crash could make this node forget.
  await call.wait(context.save(), ANSWER_MS, 'the DRA checkpoint to be written');
  const requireHeld = (): void => {
    requireListed(context, request);
    if (joined.every(({ pods, unpreparing }) => pods.has(pod.uid) && !unpreparing)) return;
    throw new Error('the pod has been taken out of its claims meanwhile');
  };
  requireHeld();
  const drivers = new Set(joined.flatMap(({ parts }) => [...parts.keys()]));
  await Promise.all([...drivers].map((name) => prepareWith(call, context, name, pod, joined)));
  await call.wait(context.save(), ANSWER_MS, 'the DRA checkpoint to be written');
  requireHeld();
  return joined;
}

function readClaim(
  { signal }: Scope,
  { service }: ClaimContext,
  { namespace }: Request['pod'],
  name: string,
): Promise<ResourceClaim> {
  return service.bus
    .request(readResourceClaim, { namespace, name }, { signal, timeoutMs: ANSWER_MS })
    .catch((cause: unknown) => {
      if (!(cause instanceof BusError) || cause.code === 'failed') throw cause;
      throw new Error(`fetch ResourceClaim ${name}: ${cause.message}`, { cause });
    });
}

/** All of the pod's claims, or none, in one step. */
function join(context: ClaimContext, request: Request, read: ResourceClaim[]): ClaimRecord[] {
  const { records, drivers, runs } = context;
  const { pod, claims, running } = request;
  requireListed(context, request);
  for (const [index, claim] of read.entries()) {
    const generated = claims[index]?.generated ?? false;
    const why = whyNotUsable(pod, generated, claim, records.get(keyOf(claim)));
    if (why) throw new Error(why);
    // A record needs its driver to end. A running pod has one anyway: its claim was prepared.
    if (!running) for (const name of driversOf(claim)) drivers.get(name);
  }
  return read.map((claim) => {
    const known = records.get(keyOf(claim));
    const record = known ?? newRecord(claim);
    records.set(keyOf(claim), record);
    record.allocation = allocationOf(claim);
    // If the checkpoint was lost, other pods may be using the claim and not have asked again yet.
    if (!known) for (const uid of usersOf(claim, runs)) record.pods.set(uid, '');
    record.pods.set(pod.uid, pod.name);
    return record;
  });
}

/** A pod that was deleted by force loses its reservation while its containers still run. */
function usersOf(
  { namespace, name, reservedFor }: ResourceClaim,
  runs: ClaimContext['runs'],
): string[] {
  const naming = (runs.current?.runs ?? []).filter(
    ({ pod, claims }) => pod.namespace === namespace && claims?.includes(name),
  );
  return [...reservedFor.filter((uid) => mayRun(runs, uid)), ...naming.map(({ pod }) => pod.uid)];
}

/** Calls the driver for the claims that have no call under way, and waits for all of them. */
async function prepareWith(
  call: Scope,
  context: ClaimContext,
  driver: string,
  pod: Request['pod'],
  joined: ClaimRecord[],
): Promise<void> {
  const due = new Map<ClaimRecord, Part>();
  for (const record of joined) {
    const part = record.parts.get(driver);
    if (part && part.state !== 'prepared') due.set(record, part);
  }
  const idle = new Map([...due].filter(([, part]) => !part.call));
  if (idle.size > 0) beginCall(context, driver, pod, idle);
  const parts = [...due.values()];
  const failure = (): string | undefined => parts.find((part) => part.failure)?.failure;
  const calls = Promise.all(parts.flatMap((part) => part.call ?? []));
  await call.wait(calls, ANSWER_MS).catch((error: unknown) => {
    if (!(error instanceof TimeoutError)) throw error;
    throw new Error(failure() ?? `waiting for DRA driver ${driver} to answer NodePrepareResources`);
  });
  if (parts.some(({ state }) => state !== 'prepared')) throw new Error(failure());
}

/** It outlasts the request and the pod: a call that is cut off may take effect after its undo. */
function beginCall(
  context: ClaimContext,
  driver: string,
  pod: Request['pod'],
  batch: Map<ClaimRecord, Part>,
): void {
  const { service, drivers, metrics } = context;
  const endpoint = drivers.get(driver);
  let settle = (): void => undefined;
  const settled = new Promise<void>((resolve) => (settle = resolve));
  for (const part of batch.values()) part.call = settled;
  service.scope.task('claim-prepare', driver, async (task) => {
    try {
      const claims = [...batch.keys()].map(({ claim }) => claim);
      const answered = prepareDraClaims(task, service.env, endpoint, claims);
      const results = await metrics.call('Prepare', driver, endpoint, answered);
      for (const [{ claim }, part] of batch) {
        const { error, devices = [] } = results.get(claim.uid) ?? {};
        part.failure = error && `DRA driver ${driver}: ${error}`;
        if (error) continue;
        part.state = 'prepared';
        part.devices = devices.map(({ poolName, deviceName, requestNames, cdiDeviceIds }) => ({
          driver,
          pool: poolName,
          device: deviceName,
          requests: requestNames,
          cdiDevices: cdiDeviceIds,
        }));
        const names = part.devices.map(({ pool, device }) => `${pool}/${device}`);
        const about = { claim, driver, pod, deviceNames: names.slice(0, MAX_EVENT_DEVICES) };
        service.bus.publish(claimPrepared, about);
      }
      context.changed();
    } catch (error) {
      for (const part of batch.values()) part.failure = `DRA driver ${driver}: ${messageOf(error)}`;
    } finally {
      for (const part of batch.values()) part.call = undefined;
      settle();
    }
  });
}
