import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import {
  type Call,
  GrpcError,
  type GrpcServer,
  implement,
  type Implementation,
  serve,
  status,
} from '@caulk/grpc';
import {
  IdentityService,
  NodeService,
  NodeServiceCapability_RPC_Type,
  VolumeUsage_Unit,
} from '@caulk/proto/csi';
import { RegistrationService, type RegistrationStatus } from '@caulk/proto/pluginregistration';
import { KeyedQueue, NO_DEADLINE, retry, type Scope } from '@caulk/scope';
import { requireSandbox } from '../containerd.js';
import type { CsiCall, CsiMethod } from './calls.js';
import { Faults } from './faults.js';
import { Store } from './store.js';

const REGISTER_TIMEOUT_MS = 90_000;

const CSI_DRIVER_NAME = 'csi.lab.example';

/** What every volume reports. */
const CSI_USAGE = [
  { unit: VolumeUsage_Unit.BYTES, total: 1_000_000n, used: 300_000n, available: 650_000n },
  { unit: VolumeUsage_Unit.INODES, total: 1_000n, used: 30n, available: 970n },
];

export type CsiCapability = Exclude<
  keyof typeof NodeServiceCapability_RPC_Type,
  'UNKNOWN' | 'UNRECOGNIZED'
>;

export interface CsiDriverOptions {
  /** The agent's root directory. */
  rootDir: string;
  name?: string;
  /** `STAGE_UNSTAGE_VOLUME` alone if absent. */
  capabilities?: readonly CsiCapability[];
  nodeId?: string;
  topology?: Record<string, string>;
  maxVolumes?: number;
  /** What its sockets are named after, if not its name. */
  socketName?: string;
}

/** The node side of a CSI driver, which really mounts, records each call, and takes faults. */
export class LabCsiDriver {
  readonly name: string;
  readonly endpoint: string;
  readonly registrationSocket: string;
  readonly faults: Faults;
  readonly calls: CsiCall[] = [];
  /** Each time that the caller broke CSI's order of calls. */
  readonly violations: string[] = [];
  /** What the agent has answered since the last start. */
  registrations: RegistrationStatus[] = [];
  capabilities: readonly CsiCapability[];
  readonly #scope: Scope;
  readonly #options: CsiDriverOptions;
  readonly #store: Store;
  readonly #turns = new KeyedQueue<string>();
  readonly #underWay = new Set<CsiCall>();
  #servers: GrpcServer[] = [];

  constructor(owner: Scope, options: CsiDriverOptions) {
    requireSandbox('a driver that mounts');
    const { rootDir, name = CSI_DRIVER_NAME, socketName = name } = options;
    this.name = name;
    this.capabilities = options.capabilities ?? ['STAGE_UNSTAGE_VOLUME'];
    this.endpoint = join(rootDir, 'plugins', socketName, 'csi.sock');
    this.registrationSocket = join(rootDir, 'plugins_registry', `${socketName}-reg.sock`);
    this.#options = options;
    this.#scope = owner.child('csi-driver', name);
    this.#store = new Store(this.#scope, (text) => this.violations.push(text));
    this.faults = new Faults(this.#scope);
  }

  /** Holds its volumes, and the files of their loop devices. */
  get directory(): string {
    return this.#store.directory;
  }

  /** On both of its sockets, as it counts them itself. */
  get openConnections(): number {
    return this.#servers.reduce((sum, { connections }) => sum + connections.open, 0);
  }

  /** The directory that holds a volume's files. */
  dataOf(handle: string): string {
    return this.#store.dataOf(handle);
  }

  /** The file behind a block volume, once that has been used. */
  diskOf(handle: string): string {
    return this.#store.diskOf(handle);
  }

  callsFor(handle: string, method?: CsiMethod): CsiCall[] {
    return this.calls.filter(
      (call) => call.handle === handle && call.method === (method ?? call.method),
    );
  }

  /** Listens, at first or after `leave`. */
  async start(): Promise<void> {
    this.registrations = [];
    const registration = implement(RegistrationService, {
      getInfo: () => ({
        type: 'CSIPlugin',
        name: this.name,
        endpoint: this.endpoint,
        supportedVersions: ['1.0.0'],
      }),
      notifyRegistrationStatus: (answer) => {
        this.registrations.push(answer);
        return {};
      },
    });
    for (const socket of [this.endpoint, this.registrationSocket]) {
      mkdirSync(dirname(socket), { recursive: true });
    }
    this.#servers = [await serve(this.#scope, this.endpoint, this.#services(), { graceMs: 0 })];
    this.#servers.push(await serve(this.#scope, this.registrationSocket, [registration]));
  }

  /** Resolves once an agent has accepted it. */
  async registered(): Promise<void> {
    await using scope = this.#scope.child('wait for registration');
    const accepted = retry(scope, { firstDelayMs: 10, maxDelayMs: 50 }, () =>
      this.registrations.at(-1)?.pluginRegistered
        ? Promise.resolve()
        : Promise.reject(new Error('not yet')),
    );
    await scope.wait(accepted, REGISTER_TIMEOUT_MS, `the registration of ${this.name}`);
  }

  /** Removes its sockets. Its mounts stay, and calls that are under way still take effect. */
  async leave(): Promise<void> {
    for (const server of this.#servers.splice(0).reverse()) await server.close();
  }

  #services(): Implementation[] {
    const { nodeId = 'lab-node', topology, maxVolumes = 0 } = this.#options;
    const staged = (): boolean => this.capabilities.includes('STAGE_UNSTAGE_VOLUME');
    const recorded =
      <Request extends object, Response>(
        method: CsiMethod,
        answer: (request: Request) => Response,
        effect?: (request: Request) => Promise<void>,
      ) =>
      async (request: Request, call: Call): Promise<Response> => {
        // A driver's work outlives the call, whose scope must not wait for it.
        const work = this.#handle(method, request, call, effect && (() => effect(request)));
        await call.scope.wait(work, NO_DEADLINE);
        return answer(request);
      };
    const empty = (): object => ({});
    return [
      implement(IdentityService, {
        getPluginInfo: recorded('getPluginInfo', () => ({
          name: this.name,
          vendorVersion: '1',
          manifest: {},
        })),
        getPluginCapabilities: recorded('getPluginCapabilities', () => ({ capabilities: [] })),
        probe: recorded('probe', () => ({ ready: true })),
      }),
      implement(NodeService, {
        nodeGetInfo: recorded('nodeGetInfo', () => ({
          nodeId,
          maxVolumesPerNode: BigInt(maxVolumes),
          accessibleTopology: topology && { segments: topology },
        })),
        nodeGetCapabilities: recorded('nodeGetCapabilities', () => ({
          capabilities: this.capabilities.map((name) => ({
            rpc: { type: NodeServiceCapability_RPC_Type[name] },
          })),
        })),
        nodeStageVolume: recorded('nodeStageVolume', empty, (request) =>
          this.#store.stage(request),
        ),
        nodeUnstageVolume: recorded('nodeUnstageVolume', empty, (request) =>
          this.#store.unstage(request),
        ),
        nodePublishVolume: recorded('nodePublishVolume', empty, (request) =>
          this.#store.publish(request, staged() && request.stagingTargetPath !== ''),
        ),
        nodeUnpublishVolume: recorded('nodeUnpublishVolume', empty, (request) =>
          this.#store.unpublish(request, staged()),
        ),
        nodeGetVolumeStats: recorded('nodeGetVolumeStats', () => ({
          usage: CSI_USAGE,
          volumeCondition: undefined,
        })),
        nodeExpandVolume: recorded('nodeExpandVolume', ({ capacityRange }) => ({
          capacityBytes: capacityRange?.requiredBytes ?? 0n,
        })),
      }),
    ];
  }

  async #handle(
    method: CsiMethod,
    request: object,
    { scope }: Call,
    effect?: () => Promise<void>,
  ): Promise<void> {
    const { volumeId: handle = '' } = request as { volumeId?: string };
    const call: CsiCall = { method, handle, request, at: performance.now(), abandoned: false };
    this.calls.push(call);
    scope.onAbort(() => (call.abandoned = call.outcome === undefined));
    try {
      if (effect) this.#enter(call);
      const skip = await this.faults.actOn(call, 'before');
      if (effect && !skip) await this.#turns.run(this.#scope, handle, effect);
      await this.faults.actOn(call, 'after');
      call.outcome = status.OK;
    } catch (error) {
      call.outcome = error instanceof GrpcError ? error.code : status.UNKNOWN;
      throw error;
    } finally {
      this.#underWay.delete(call);
    }
  }

  /** As CSI allows, a call is turned away while another for the same mount is at work. */
  #enter(call: CsiCall): void {
    const targetOf = ({ request }: CsiCall): string | undefined =>
      (request as { targetPath?: string }).targetPath;
    for (const other of this.#underWay) {
      if (other.handle !== call.handle) continue;
      if (targetOf(other) && targetOf(call) && targetOf(other) !== targetOf(call)) continue;
      if (!other.abandoned)
        this.violations.push(`${call.method} of ${call.handle} came during ${other.method}`);
      throw new GrpcError(status.ABORTED, `an operation is pending for ${call.handle}`);
    }
    this.#underWay.add(call);
  }
}

/** It listens when this resolves. `registered()` waits for an agent. */
export async function startCsiDriver(
  scope: Scope,
  options: CsiDriverOptions,
): Promise<LabCsiDriver> {
  const driver = new LabCsiDriver(scope, options);
  await driver.start();
  return driver;
}
