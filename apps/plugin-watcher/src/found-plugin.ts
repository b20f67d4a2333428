import { BusError } from '@caulk/bus';
import {
  type FoundSocket,
  pluginDeregistered,
  pluginFailed,
  pluginRegistered,
  type SocketView,
} from '@caulk/contracts';
import {
  beginHandshake,
  clip,
  resolveAdvertisedEndpoint,
  unknownTypeError,
} from '@caulk/plugin-client';
import type { PluginInfo } from '@caulk/proto/pluginregistration';
import { type Gate, messageOf, retry, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Handler } from './handlers.js';

const BACKOFF = { firstDelayMs: 500, maxDelayMs: 122_000 };
/** A service that was only frozen does not announce its return. */
const PEER_RETRY_MS = 5_000;
/** After this a handshake goes on without its place, so a hung one blocks nobody. */
const LONGEST_TURN_MS = 500;

export interface WatcherParts {
  service: Service;
  handlers: ReadonlyMap<string, Handler>;
  gate: Gate;
  changed: () => void;
}

async function takeTurn(attempt: Scope, gate: Gate): Promise<void> {
  const turn = attempt.child('gate');
  await gate.enter(turn);
  turn.after(LONGEST_TURN_MS, () => turn.end());
}

/** One incarnation of one socket, from its first dial to its deregistration. */
export class FoundPlugin {
  view: SocketView;
  readonly #found: FoundSocket;
  readonly #parts: WatcherParts;
  readonly #wakeup = new Wakeup();
  /** Set before its register is sent, which may take effect though no answer comes. */
  #handler: Handler | undefined;
  #waitsForPeer = false;

  constructor(found: FoundSocket, parts: WatcherParts) {
    this.#found = found;
    this.#parts = parts;
    this.view = { ...found, state: 'registering' };
  }

  /** Tries until it is registered or `scope` closes. The registration lasts as long as `scope`. */
  async register(scope: Scope): Promise<void> {
    const { service, gate } = this.#parts;
    let attempts = 0;
    const onFailure = (error: unknown, delayMs: number): void => {
      this.#fail(error);
      if (this.#waitsForPeer && delayMs > PEER_RETRY_MS)
        scope.after(PEER_RETRY_MS, this.#wakeup.notify);
    };
    await retry(scope, { ...BACKOFF, wakeup: this.#wakeup, onFailure }, async (attempt) => {
      // Retries are spread out already, and dead sockets must not crowd out new ones.
      if (attempts++ === 0 || this.#waitsForPeer) await takeTurn(attempt, gate);
      const registration = scope.child('registration');
      try {
        await this.#handshake(attempt, registration);
      } catch (error) {
        await registration.close();
        throw error;
      }
    });
    this.#update({ state: 'registered', lastError: undefined });
    service.log.info(this.#event(), 'plugin registered');
    service.bus.publish(pluginRegistered, this.#event());
  }

  /** Makes no call to the plugin, which is gone. */
  async deregister(scope: Scope): Promise<void> {
    const { bus, log } = this.#parts.service;
    await this.#handler?.deregister?.(scope, this.#found);
    if (this.view.state !== 'registered') return;
    log.info(this.#event(), 'plugin deregistered');
    bus.publish(pluginDeregistered, this.#event());
  }

  /** A handler's service is back, so a backoff that was for its sake is over. */
  peerReturned(): void {
    if (this.view.state === 'registering' || this.#waitsForPeer) this.#wakeup.notify();
  }

  async #handshake(scope: Scope, registration: Scope): Promise<void> {
    const { env, config } = this.#parts.service;
    const { info, notify } = await beginHandshake(scope, env, this.#found.socket, config);
    try {
      await this.#admit(scope, registration, info);
    } catch (error) {
      // A CSI registrar exits when it is told no, so it is told only of its own faults.
      if (!scope.aborted && !(error instanceof BusError)) {
        await notify(messageOf(error)).catch(() => undefined);
      }
      throw error;
    }
    await notify();
  }

  async #admit(scope: Scope, registration: Scope, info: PluginInfo): Promise<void> {
    const { type, name, supportedVersions: versions } = info;
    const shown = { type: clip(type), name: clip(name), endpoint: this.#found.socket };
    this.#update({ plugin: shown });
    const handler = this.#parts.handlers.get(type);
    if (!handler) throw unknownTypeError(type);
    const endpoint = resolveAdvertisedEndpoint(this.#found.socket, info.endpoint);
    this.#update({ plugin: { ...shown, endpoint: clip(endpoint) } });
    const candidate = { ...this.#found, name, endpoint, versions };
    await handler.validate(scope, candidate);
    this.#handler = handler;
    await handler.register(registration, candidate, (details) => this.#update(details));
  }

  #fail(error: unknown): void {
    const { bus, log } = this.#parts.service;
    const lastError = messageOf(error);
    const repeated = lastError === this.view.lastError;
    this.#waitsForPeer = error instanceof BusError;
    const state = this.#waitsForPeer ? 'registering' : 'failed';
    this.view = { ...this.#found, plugin: this.view.plugin, state, lastError };
    this.#parts.changed();
    if (repeated || this.#waitsForPeer) return;
    log.warn(this.#event(), `could not register a plugin: ${lastError}`);
    bus.publish(pluginFailed, { ...this.#event(), error: lastError });
  }

  #update(change: Partial<SocketView>): void {
    this.view = { ...this.view, ...change };
    this.#parts.changed();
  }

  #event(): { type: string; plugin: string; socket: string } {
    const { socket, plugin } = this.view;
    return { type: plugin?.type ?? '', plugin: plugin?.name ?? '', socket };
  }
}
