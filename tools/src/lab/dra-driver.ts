import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { type GrpcServer, GrpcError, implement, serve, type status } from '@caulk/grpc';
import { type Claim, type Device, DRAPluginService } from '@caulk/proto/dra';
import { DRAResourceHealthService, HealthStatus } from '@caulk/proto/dra-health';
import { RegistrationService } from '@caulk/proto/pluginregistration';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { ServiceDefinition } from '@grpc/grpc-js';

export const DRA_DRIVER = 'dra.caulk.test';
export const DRA_POOL = 'pool';

export type DraCall = 'prepare' | 'unprepare';

/** What the driver does in place of a plain success. With none of the last three, it succeeds late. */
export interface DraFault {
  /** It waits for this first. `'for ever'` waits until the caller gives up. */
  hold?: Promise<unknown> | 'for ever';
  /** The work is done although the call fails. */
  takesEffect?: boolean;
  /** Fails the whole call. */
  code?: status;
  /** Fails each claim. */
  error?: string;
  lie?: 'no result' | 'unknown claim';
}

export interface DraDriverOptions {
  /** The agent's root directory. */
  rootDir: string;
  name?: string;
  version?: 'v1' | 'v1beta1';
  /** Whether it serves the health stream. */
  health?: boolean;
  /** By default a claim has one device, of its own name, with no CDI ID. */
  devices?: (claim: Claim) => Partial<Device>[];
}

/** A DRA driver for the kubelet and for Caulk. What it holds and has heard outlasts a restart. */
export class DraDriver {
  readonly name: string;
  readonly socket: string;
  /** Every call, oldest first. Emptying it is allowed. */
  readonly requests: { call: DraCall; claims: Claim[] }[] = [];
  /** By claim UID. */
  readonly prepared = new Map<string, Claim>();
  /** The names of claims that had two calls under way at once. */
  readonly overlaps: string[] = [];
  /** What each NotifyRegistrationStatus said: empty for a success. */
  readonly registrations: string[] = [];
  readonly #owner: Scope;
  readonly #options: DraDriverOptions;
  readonly #faults = new Map<DraCall, { fault: DraFault; times: number }>();
  readonly #busy = new Set<string>();
  readonly #health = new Map<string, { health: HealthStatus; timeoutSeconds: number }>();
  readonly #watchers = new Set<Wakeup>();
  #running: { scope: Scope; server: GrpcServer } | undefined;

  constructor(owner: Scope, options: DraDriverOptions) {
    this.#owner = owner;
    this.#options = options;
    this.name = options.name ?? DRA_DRIVER;
    this.socket = join(options.rootDir, 'plugins_registry', `${this.name}-reg.sock`);
  }

  /** Open connections to its DRA socket, as it counts them. */
  get connections(): number {
    return this.#running?.server.connections.open ?? 0;
  }

  /** The names of the claims that it holds prepared, sorted. */
  get holds(): string[] {
    return [...this.prepared.values()].map(({ name }) => name).sort();
  }

  /** For the next `times` calls of that kind. It replaces an earlier fault. */
  inject(call: DraCall, fault: DraFault, times = Infinity): void {
    this.#faults.set(call, { fault, times });
  }

  heal(): void {
    this.#faults.clear();
  }

  /** Sends all that has been reported so far. `timeoutSeconds` is read from Kubernetes 1.35. */
  report(device: string, health: 'Healthy' | 'Unhealthy', timeoutSeconds = 0): void {
    const onWire = health === 'Healthy' ? HealthStatus.HEALTHY : HealthStatus.UNHEALTHY;
    this.#health.set(device, { health: onWire, timeoutSeconds });
    for (const watcher of this.#watchers) watcher.notify();
  }

  /** Resolves once it listens. The agent may not have seen it yet. */
  async start(): Promise<void> {
    const { rootDir, version = 'v1', health } = this.#options;
    const scope = this.#owner.child('dra-driver', this.name);
    const directory = join(rootDir, 'plugins', this.name);
    const endpoint = join(directory, 'dra.sock');
    mkdirSync(directory, { recursive: true });
    mkdirSync(join(rootDir, 'plugins_registry'), { recursive: true });
    const plugin = implement(ofVersion(DRAPluginService, version), {
      nodePrepareResources: ({ claims }, call) => this.#answer(call.scope, 'prepare', claims),
      nodeUnprepareResources: ({ claims }, call) => this.#answer(call.scope, 'unprepare', claims),
    });
    const watch = implement(DRAResourceHealthService, {
      nodeWatchResources: async (_request, call) => {
        const changed = new Wakeup();
        this.#watchers.add(changed);
        call.scope.defer(() => this.#watchers.delete(changed));
        for (;;) {
          const devices = [...this.#health].map(([deviceName, { health, timeoutSeconds }]) => ({
            device: { poolName: DRA_POOL, deviceName },
            health,
            lastUpdatedTime: BigInt(Math.floor(Date.now() / 1000)),
            healthCheckTimeoutSeconds: BigInt(timeoutSeconds),
          }));
          await call.send({ devices });
          await changed.wait(call.scope, NO_DEADLINE);
        }
      },
    });
    const server = await serve(scope, endpoint, health ? [plugin, watch] : [plugin]);
    this.#running = { scope, server };
    const supportedVersions = [`${version}.DRAPlugin`];
    if (health) supportedVersions.push('v1alpha1.DRAResourceHealth');
    const registration = implement(RegistrationService, {
      getInfo: () => ({ type: 'DRAPlugin', name: this.name, endpoint, supportedVersions }),
      notifyRegistrationStatus: ({ error }) => {
        this.registrations.push(error);
        return {};
      },
    });
    await serve(scope, this.socket, [registration]);
  }

  async stop(): Promise<void> {
    await this.#running?.scope.close();
    this.#running = undefined;
  }

  async #answer(
    scope: Scope,
    call: DraCall,
    claims: Claim[],
  ): Promise<{ claims: Record<string, { error: string; devices: Device[] }> }> {
    this.requests.push({ call, claims });
    for (const { uid, name } of claims) {
      if (this.#busy.has(uid)) this.overlaps.push(name);
      this.#busy.add(uid);
    }
    const injected = this.#faults.get(call);
    const fault = injected && injected.times-- > 0 ? injected.fault : {};
    const { hold, takesEffect, code, error = '', lie } = fault;
    try {
      if (hold) await scope.wait(hold === 'for ever' ? new Promise(() => 0) : hold, NO_DEADLINE);
    } finally {
      for (const { uid } of claims) this.#busy.delete(uid);
    }
    if (takesEffect ?? (code === undefined && !error && !lie)) {
      for (const claim of claims) {
        if (call === 'prepare') this.prepared.set(claim.uid, claim);
        else this.prepared.delete(claim.uid);
      }
    }
    if (code !== undefined) throw new GrpcError(code, 'an injected fault');
    if (lie === 'no result') return { claims: {} };
    const results = claims.map((claim) => {
      const devices = (this.#options.devices?.(claim) ?? [{}]).map((device) => ({
        ...{ requestNames: [], poolName: DRA_POOL, deviceName: claim.name, cdiDeviceIds: [] },
        ...device,
      }));
      return [lie ? `not-${claim.uid}` : claim.uid, { error, devices }] as const;
    });
    return { claims: Object.fromEntries(results) };
  }
}

export async function startDraDriver(scope: Scope, options: DraDriverOptions): Promise<DraDriver> {
  const driver = new DraDriver(scope, options);
  await driver.start();
  return driver;
}

function ofVersion<S extends ServiceDefinition>(service: S, version: string): S {
  const methods = Object.entries(service).map(([name, method]) => [
    name,
    { ...method, path: method.path.replace('.v1.', `.${version}.`) },
  ]);
  return Object.fromEntries(methods) as S;
}
