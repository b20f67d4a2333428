import { heldForSocket, type PluginRoute, type PluginView } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import {
  type DeviceList,
  DevicePluginConnection,
  type DevicePluginTimeouts,
  watchEntry,
} from '@caulk/plugin-client';
import { backoffMs, messageOf, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import type { Inventory, Session } from './inventory.js';

const REDIAL = { firstDelayMs: 250, maxDelayMs: 30_000 };
/** A stream that lasted this long was sound, and its loss starts the backoff anew. */
const STEADY_MS = 10_000;

/** No later call may ever come to clear a failed one. */
const FAILURE_SHOWN_MS = 300_000;

export interface PluginHost {
  env: Env;
  inventory: Inventory;
  timeouts: DevicePluginTimeouts;
  nextOrder: () => number;
  changed: () => void;
  connected: (plugin: Plugin) => void;
  disconnected: (plugin: Plugin, reason: string) => void;
  faulted: (plugin: Plugin, fault: string) => void;
}

/**
 * One resource name at one socket. It has at most one connection, and it lasts for as long as a
 * registration stands for it or is under way.
 */
export class Plugin {
  readonly scope: Scope;
  readonly name: string;
  readonly endpoint: string;
  readonly #host: PluginHost;
  /** A claim has no route until its registration has succeeded. */
  readonly #claims = new ScopedMap<Scope, PluginRoute | undefined>(() => this.#claimsChanged());
  readonly #kubeletClaim = new ScopedMap<'incarnation', string | undefined>();
  /** The connection, or the task that tries to get one back. Either ends the other. */
  readonly #link = new ScopedMap<'current', Session | undefined>();
  /** The next loss of the connection is counted already. */
  #failures = 1;
  #lastError: string | undefined;

  constructor(scope: Scope, name: string, endpoint: string, host: PluginHost) {
    this.scope = scope;
    this.name = name;
    this.endpoint = endpoint;
    this.#host = host;
  }

  /** A reason for this plugin to exist, until the returned scope closes. */
  claim(heldFor?: string): Scope {
    const claim = this.scope.child('registration', '', heldFor === undefined ? {} : { heldFor });
    this.#claims.set(claim, claim, undefined);
    return claim;
  }

  /** Dials, and returns once ListAndWatch is open. If that fails, or `call` aborts, the claim ends. */
  async register(claim: Scope, route: PluginRoute, call: Scope): Promise<void> {
    const unhook = call.onAbort(() => claim.end(call.reason));
    try {
      // A plugin that calls Register expects a new stream. A repeat by the watcher must not cost one.
      if (route === 'kubelet') await this.#connect(claim, () => true);
      else if (!this.#isCurrent()) await this.#connect(claim, () => !this.#isCurrent());
      this.#claims.set(claim, claim, route);
      if (route === 'kubelet') {
        this.#kubeletClaim.set(claim, 'incarnation', this.#session()?.connection.incarnation);
      }
      this.#failures = 1;
    } catch (error) {
      await claim.close();
      throw error;
    } finally {
      unhook();
    }
  }

  /** Takes up a registration that the watcher made with an earlier run of this service. */
  resume(claim: Scope): void {
    this.#claims.set(claim, claim, 'watcher');
    if (!this.#session()) this.#redial(0);
  }

  view(): PluginView {
    const session = this.#session();
    const routes = [...new Set(this.#claims.values())].filter((route) => route !== undefined);
    const { name, endpoint } = this;
    const known = { type: 'DevicePlugin', name, endpoint, routes: routes.sort() };
    const lastError = session?.list?.fault ?? this.#lastError;
    if (!session)
      return { ...known, state: routes.length > 0 ? 'disconnected' : 'registering', lastError };
    if (!session.list) return { ...known, state: 'registered', lastError };
    const state = this.#host.inventory.get(name)?.serving === session ? 'serving' : 'standby';
    const devices = { total: session.list.devices.size, healthy: session.list.healthy };
    return { ...known, state, devices, lastError };
  }

  #session(): Session | undefined {
    return this.#link.get('current');
  }

  /** Of the socket that is at the endpoint now. */
  #incarnation(): string | undefined {
    return this.#host.env.sockets.incarnation(this.endpoint);
  }

  /** Whether there is a connection to the socket that is at the endpoint now. */
  #isCurrent(): boolean {
    const session = this.#session();
    return !!session && session.connection.incarnation === this.#incarnation();
  }

  #hasClaim(route: PluginRoute | undefined): boolean {
    return [...this.#claims.values()].includes(route);
  }

  #claimsChanged(): void {
    if (this.#claims.size === 0) this.scope.end(new Error('it is no longer registered'));
    this.#host.changed();
  }

  /** The connection is closed again on every path but the one that installs it. */
  async #connect(
    attempt: Scope,
    isWanted: (dialled: DevicePluginConnection) => boolean,
  ): Promise<void> {
    const order = this.#host.nextOrder();
    const scope = this.scope.child('connection', this.endpoint);
    const unhook = attempt.onAbort(() => scope.end(attempt.reason));
    let installed = false;
    try {
      const connection = await DevicePluginConnection.open(
        scope,
        this.#host.env,
        this.endpoint,
        this.#host.timeouts,
      );
      unhook();
      scope.throwIfAborted();
      const earlier = this.#session();
      // A slow answer must not displace the connection of a later dial.
      if ((earlier && earlier.order > order) || !isWanted(connection)) return;
      // The same socket still has the same devices, so the resource need not flicker.
      const same = earlier?.connection.incarnation === connection.incarnation;
      const list = same ? earlier?.list : undefined;
      this.#install({ scope, resource: this.name, connection, order, list });
      installed = true;
    } finally {
      unhook();
      if (!installed) await scope.close();
    }
  }

  #install(dialled: Omit<Session, 'noteCall' | 'lose'>): void {
    const { inventory, changed, connected, disconnected, faulted } = this.#host;
    const startedAt = this.scope.clock.monotonic();
    let lostBecause: string | undefined;
    let cancelExpiry: (() => void) | undefined;
    const session: Session = {
      ...dialled,
      noteCall: (failure) => {
        cancelExpiry?.();
        cancelExpiry = failure
          ? session.scope.after(FAILURE_SHOWN_MS, () => session.noteCall())
          : undefined;
        if (failure === this.#lastError) return;
        this.#lastError = failure;
        changed();
      },
      lose: (reason) => {
        if (session.scope.aborted) return;
        this.#lastError = lostBecause = reason;
        if (this.scope.clock.monotonic() - startedAt > STEADY_MS) this.#failures = 1;
        this.#redial(backoffMs(REDIAL, this.#failures));
      },
    };
    inventory.add(session);
    this.#link.set(session.scope, 'current', session);
    connected(this);
    session.scope.onAbort(() => {
      const cause = this.scope.aborted ? messageOf(this.scope.reason) : 'it registered again';
      disconnected(this, lostBecause ?? cause);
    });
    const onList = (list: DeviceList): void => {
      if (list.fault && list.fault !== session.list?.fault) faulted(this, list.fault);
      if (!session.list) this.#lastError = undefined;
      inventory.report(session, list);
      changed();
    };
    session.scope.task('list-and-watch', '', async (scope) => {
      session.lose(await session.connection.watch(scope, onList));
    });
  }

  #redial(firstDelayMs: number): void {
    const heldFor = this.#hasClaim('watcher') ? {} : { heldFor: heldForSocket(this.endpoint) };
    const redial = async (scope: Scope): Promise<void> => {
      this.#link.set(scope, 'current', undefined);
      this.#host.changed();
      const replaced = new Wakeup();
      watchEntry(scope, this.#host.env, this.endpoint, replaced.notify);
      for (let delayMs = firstDelayMs; ; delayMs = backoffMs(REDIAL, this.#failures)) {
        this.#dropStaleClaim();
        const woken = await replaced.wait(scope, delayMs);
        this.#failures = woken ? 1 : this.#failures + 1;
        // A registration that is under way brings a connection of its own.
        if (!this.#hasClaim(undefined)) await this.#redialOnce(scope);
      }
    };
    this.scope.task('redial', this.endpoint, redial, heldFor);
  }

  async #redialOnce(parent: Scope): Promise<void> {
    await using scope = parent.child('attempt');
    watchEntry(scope, this.#host.env, this.endpoint, () => scope.end());
    const isOurs = ({ incarnation }: { incarnation: string | undefined }): boolean =>
      this.#hasClaim('watcher') || incarnation === this.#kubeletClaim.get('incarnation');
    try {
      if (!isOurs({ incarnation: this.#incarnation() })) return;
      if (await this.#host.env.sockets.answers(scope, this.endpoint)) {
        await this.#connect(scope, isOurs);
        return;
      }
      this.#lastError = `nothing listens on ${this.endpoint}: start the plugin, or remove its socket`;
      // A plugin that picks a new socket name at each start leaves a dead one behind each time.
      if (this.#host.inventory.get(this.name)?.serving)
        this.#kubeletClaim.ownerOf('incarnation')?.end();
    } catch (error) {
      if (scope.aborted) return;
      this.#lastError = messageOf(error);
    }
    this.#host.changed();
  }

  /** Register stands for one socket file. Its successor has to register for itself. */
  #dropStaleClaim(): void {
    const incarnation = this.#incarnation();
    if (incarnation && incarnation === this.#kubeletClaim.get('incarnation')) return;
    this.#kubeletClaim.ownerOf('incarnation')?.end();
  }
}
