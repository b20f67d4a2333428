import { mkdirSync, watch } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import {
  connect,
  type GrpcServer,
  hasStatus,
  implement,
  type Implementation,
  serve,
  socketIncarnation,
  status,
} from '@caulk/grpc';
import { RegistrationClient } from '@caulk/proto/deviceplugin';
import { RegistrationService } from '@caulk/proto/pluginregistration';
import { messageOf, retry, type Scope, ScopedMap, TimeoutError, Wakeup } from '@caulk/scope';
import { DeviceService } from './device-service.js';
import type { Device, DevicePlugin, DevicePluginOptions, Tally } from './types.js';

const VERSION = 'v1beta1';
const READY_TIMEOUT_MS = 30_000;
const RETRY = { firstDelayMs: 250, maxDelayMs: 10_000 };
/** The net under a lost file event. */
const RECHECK_MS = 5_000;

/**
 * Serves a device plugin until `owner` closes, and keeps it registered across the host's restarts.
 * Resolves once the socket is there, which may be before the host is: see `ready`.
 */
export async function startDevicePlugin(
  owner: Scope,
  options: DevicePluginOptions,
): Promise<DevicePlugin> {
  const scope = owner.child('device-plugin', options.resourceName);
  try {
    const plugin = new Plugin(scope, options);
    await plugin.start();
    return plugin;
  } catch (error) {
    await scope.close();
    throw error;
  }
}

class Plugin implements DevicePlugin {
  readonly socket: string;
  registrations = 0;
  readonly #scope: Scope;
  readonly #options: DevicePluginOptions;
  readonly #kubeletSocket: string;
  readonly #service: DeviceService;
  readonly #waiters = new ScopedMap<Wakeup, undefined>();
  #listening: { server: GrpcServer; incarnation: string | undefined } | undefined;
  #earlierConnections = 0;
  #lastError: string | undefined;
  /** The `kubelet.sock` that has accepted the present socket. */
  #registeredWith: string | undefined;

  constructor(scope: Scope, options: DevicePluginOptions) {
    const { resourceName, route, rootDir = '/var/lib/kubelet' } = options;
    const {
      directory = join(rootDir, route === 'watcher' ? 'plugins_registry' : 'device-plugins'),
      socketName = `${resourceName.replace(/^\.|[^\w.-]/g, '_')}.sock`,
    } = options;
    if (socketName !== basename(socketName) || socketName === 'kubelet.sock') {
      throw new Error(`socketName must be a file name of the plugin's own, not "${socketName}"`);
    }
    this.#scope = scope;
    this.#options = options;
    this.socket = resolve(directory, socketName);
    this.#kubeletSocket = resolve(directory, 'kubelet.sock');
    this.#service = new DeviceService(options, this.#changed, this.#fail);
  }

  get connections(): Tally {
    const { accepted = 0, open = 0 } = this.#listening?.server.connections ?? {};
    return { accepted: this.#earlierConnections + accepted, open };
  }

  get streams(): Tally {
    return this.#service.streams;
  }

  async start(): Promise<void> {
    await this.#listen();
    this.#scope.task('keep-registered', '', (scope) => this.#keepRegistered(scope));
  }

  setDevices(devices: readonly (Device | string)[]): void {
    this.#service.setDevices(devices);
  }

  async ready(timeoutMs = READY_TIMEOUT_MS): Promise<void> {
    await using scope = this.#scope.child('ready');
    const changed = new Wakeup();
    const deadline = performance.now() + timeoutMs;
    this.#waiters.set(scope, changed, undefined);
    while (this.registrations === 0 || this.streams.open === 0) {
      if (await changed.wait(scope, deadline - performance.now())) continue;
      const cause = this.#lastError ?? `check that a host runs on ${dirname(this.socket)}`;
      const name = this.#options.resourceName;
      throw new TimeoutError(`${name} was not registered in ${timeoutMs} ms: ${cause}`);
    }
  }

  async register(): Promise<void> {
    const { resourceName, route, prefer, preStart } = this.#options;
    if (route === 'watcher') throw new Error('on the watcher route, it is the host that calls');
    await using kubelet = connect(this.#scope, RegistrationClient, this.#kubeletSocket);
    const options = { preStartRequired: !!preStart, getPreferredAllocationAvailable: !!prefer };
    const endpoint = basename(this.socket);
    await kubelet.call('register', { version: VERSION, endpoint, resourceName, options });
    this.#accepted();
  }

  close(): Promise<void> {
    return this.#scope.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #keepRegistered(scope: Scope): Promise<void> {
    const wakeup = new Wakeup();
    const onFailure = (error: unknown): void => {
      // A host that is away is no error: its new socket will wake this loop.
      if (hasStatus(error, status.UNAVAILABLE, status.CANCELLED)) return;
      this.#fail(new Error(hasStatus(error) ? error.details : messageOf(error), { cause: error }));
    };
    let watching: Scope | undefined;
    for (;;) {
      await retry(scope, { ...RETRY, wakeup, onFailure }, async () => {
        // Anew each time, as a watch goes silent when its directory is made again.
        const earlier = watching;
        this.#watch((watching = scope.child('watch')), wakeup.notify);
        await earlier?.close();
        await this.#mend();
      });
      await wakeup.wait(scope, RECHECK_MS);
    }
  }

  #watch(scope: Scope, changed: () => void): void {
    const directory = dirname(this.socket);
    const names = [this.socket, this.#kubeletSocket].map((path) => basename(path));
    try {
      const watcher = watch(directory, (_event, name) => {
        if (name === null || names.includes(name)) changed();
      });
      watcher.on('error', changed);
      scope.defer(() => watcher.close(), 'watcher');
    } catch {
      // The directory is gone, or the machine is out of watches. The recheck covers both.
    }
  }

  async #mend(): Promise<void> {
    // Read first: a host clears the directory before it binds, so this socket is checked after.
    const kubelet = socketIncarnation(this.#kubeletSocket);
    const own = socketIncarnation(this.socket);
    if (own === undefined) await this.#listen();
    // A newer instance has taken the path, and the two must not fight over it.
    else if (own !== this.#listening?.incarnation) return;
    if (this.#options.route === 'watcher' || !kubelet || kubelet === this.#registeredWith) return;
    await this.register();
    this.#registeredWith = kubelet;
  }

  async #listen(): Promise<void> {
    await this.#listening?.server.close();
    this.#earlierConnections = this.connections.accepted;
    this.#listening = this.#registeredWith = undefined;
    mkdirSync(dirname(this.socket), { recursive: true, mode: 0o750 });
    const services = [this.#service.implementation];
    if (this.#options.route === 'watcher') services.push(this.#registration());
    const serverOptions = { 'grpc.max_receive_message_length': -1 };
    const server = await serve(this.#scope, this.socket, services, { serverOptions });
    this.#listening = { server, incarnation: socketIncarnation(this.socket) };
  }

  #registration(): Implementation {
    const name = this.#options.resourceName;
    return implement(RegistrationService, {
      getInfo: () => ({ type: 'DevicePlugin', name, endpoint: '', supportedVersions: [VERSION] }),
      notifyRegistrationStatus: ({ pluginRegistered, error }) => {
        if (pluginRegistered) this.#accepted();
        else this.#fail(new Error(error));
        return {};
      },
    });
  }

  #accepted(): void {
    this.registrations++;
    this.#lastError = undefined;
    this.#changed();
  }

  readonly #changed = (): void => {
    for (const waiter of this.#waiters.keys()) waiter.notify();
  };

  readonly #fail = (error: Error): void => {
    if (error.message === this.#lastError) return;
    this.#lastError = error.message;
    const { onError, resourceName } = this.#options;
    if (onError) onError(error);
    else console.error(`${resourceName}: ${error.message}`);
  };
}
