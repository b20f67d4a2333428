import {
  devicePluginConnected,
  devicePluginDisconnected,
  devicePluginRefused,
  type FoundSocket,
  heldForSocket,
  type PluginView,
  type SocketView,
} from '@caulk/contracts';
import { checkDevicePlugin, clip, resolveEndpoint } from '@caulk/plugin-client';
import type { RegisterRequest } from '@caulk/proto/deviceplugin';
import { messageOf, type Scope, ScopedMap } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Inventory } from './inventory.js';
import { Plugin, type PluginHost } from './plugin.js';

const MAX_PLUGINS = 2_048;
const MAX_REFUSALS = 100;

interface Named {
  name: string;
  endpoint: string;
}

function keyOf({ name, endpoint }: Named): string {
  return JSON.stringify([name, endpoint]);
}

/** The device plugins that have registered, by either route. */
export class Registry {
  readonly #service: Service;
  readonly #scope: Scope;
  readonly #directory: string;
  readonly #host: PluginHost;
  readonly #plugins: ScopedMap<string, Plugin>;
  /** The incarnation of each registration socket that the watcher has registered. */
  readonly #found = new ScopedMap<string, string>();
  /** Kept for a while, as `caulk plugins` is the first place to look. */
  readonly #refusals: ScopedMap<string, PluginView>;
  /** As the watcher last listed them. */
  #sockets: readonly SocketView[] = [];

  constructor(service: Service, directory: string, inventory: Inventory, changed: () => void) {
    const { bus, log } = service;
    let order = 0;
    this.#service = service;
    this.#scope = service.scope.child('plugins');
    this.#directory = directory;
    this.#plugins = new ScopedMap(changed);
    this.#refusals = new ScopedMap(changed);
    this.#host = {
      env: service.env,
      inventory,
      changed,
      timeouts: service.config,
      nextOrder: () => ++order,
      connected: ({ name: plugin, endpoint }) => {
        log.info({ plugin, endpoint }, 'device plugin connected');
        bus.publish(devicePluginConnected, { plugin, endpoint });
      },
      disconnected: ({ name: plugin, endpoint }, reason) => {
        if (service.scope.aborted) return;
        log.info({ plugin, endpoint, reason }, 'device plugin disconnected');
        bus.publish(devicePluginDisconnected, { plugin, endpoint, reason });
      },
      faulted: ({ name: plugin, endpoint }, fault) => log.warn({ plugin, endpoint }, fault),
    };
  }

  /** A Register call on `kubelet.sock`. */
  async register(request: RegisterRequest, call: Scope): Promise<void> {
    const named = { name: request.resourceName, endpoint: request.endpoint };
    try {
      named.endpoint = resolveEndpoint(this.#directory, request.endpoint);
      checkDevicePlugin(named.name, [request.version]);
      const plugin = this.#pluginFor(named);
      await plugin.register(plugin.claim(), 'kubelet', call);
    } catch (error) {
      const hungUp =
        'the plugin gave up on Register before its own socket answered: serve it first';
      this.#refuse(named, call.aborted ? hungUp : messageOf(error));
      throw error;
    }
    for (const [key, { name, endpoint }] of this.#refusals) {
      if (name === named.name || endpoint === named.endpoint) this.#refusals.ownerOf(key)?.end();
    }
  }

  async registerFound(found: FoundSocket & Named, call: Scope): Promise<void> {
    // The file is the judge of what is stale, so the order of messages cannot matter.
    if (!this.#isThere(found)) throw new Error(`${found.socket} has been removed or replaced`);
    const plugin = this.#pluginFor(found);
    try {
      await plugin.register(this.#claimFound(plugin, found), 'watcher', call);
    } catch (error) {
      // A repeat has displaced the claim of a registration that the watcher knows to stand.
      if (!this.#scope.aborted) this.reconcile(this.#sockets);
      throw error;
    }
  }

  async deregisterFound({ socket, incarnation }: FoundSocket): Promise<void> {
    if (this.#found.get(socket) === incarnation) await this.#found.ownerOf(socket)?.close();
  }

  /** Makes up for requests that were lost, or that went to an earlier run of this service. */
  reconcile(sockets: readonly SocketView[]): void {
    this.#sockets = sockets;
    const listed = new Map(sockets.map(({ socket, incarnation }) => [socket, incarnation]));
    for (const [socket, incarnation] of this.#found) {
      if (listed.get(socket) === incarnation || this.#isThere({ socket, incarnation })) continue;
      this.#found.ownerOf(socket)?.end();
    }
    for (const found of sockets) {
      if (found.state !== 'registered' || found.plugin?.type !== 'DevicePlugin') continue;
      if (this.#found.get(found.socket) === found.incarnation || !this.#isThere(found)) continue;
      const plugin = this.#pluginFor(found.plugin);
      plugin.resume(this.#claimFound(plugin, found));
    }
  }

  views(): PluginView[] {
    const plugins = [...this.#plugins.values()].map((plugin) => plugin.view());
    return [...plugins, ...this.#refusals.values()];
  }

  #pluginFor(named: Named): Plugin {
    const key = keyOf(named);
    const known = this.#plugins.get(key);
    if (known) return known;
    if (this.#plugins.size >= MAX_PLUGINS) {
      throw new Error(`this node has its limit of ${MAX_PLUGINS} device plugins: stop some`);
    }
    const scope = this.#scope.child('device-plugin', named.name);
    const plugin = new Plugin(scope, named.name, named.endpoint, this.#host);
    this.#plugins.set(scope, key, plugin);
    return plugin;
  }

  #claimFound(plugin: Plugin, { socket, incarnation }: FoundSocket): Scope {
    const claim = plugin.claim(heldForSocket(socket));
    this.#found.set(claim, socket, incarnation);
    return claim;
  }

  #refuse(given: Named, error: string): void {
    if (this.#scope.aborted) return;
    const { bus, log, config } = this.#service;
    const [name, endpoint] = [clip(given.name), clip(given.endpoint)];
    const key = keyOf({ name, endpoint });
    if (this.#refusals.get(key)?.lastError !== error) {
      log.warn({ plugin: name, endpoint }, `refused a device plugin: ${error}`);
      bus.publish(devicePluginRefused, { plugin: name, endpoint, error });
    }
    const scope = this.#scope.child('refusal', name);
    const view = { type: 'DevicePlugin', name, endpoint, lastError: error };
    this.#refusals.set(scope, key, { ...view, routes: ['kubelet'], state: 'failed' });
    scope.after(config.deviceExpiryMs, () => scope.end());
    for (const oldest of [...this.#refusals.keys()].slice(0, -MAX_REFUSALS)) {
      this.#refusals.ownerOf(oldest)?.end();
    }
  }

  #isThere({ socket, incarnation }: FoundSocket): boolean {
    return this.#service.env.sockets.incarnation(socket) === incarnation;
  }
}
