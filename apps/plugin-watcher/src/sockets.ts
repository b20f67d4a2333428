import { heldForSocket, type SocketView } from '@caulk/contracts';
import { type Scope, ScopedMap } from '@caulk/scope';
import { FoundPlugin, type WatcherParts } from './found-plugin.js';

interface Slot {
  /** What is at the path now. */
  wanted: FoundPlugin | undefined;
  /** Ends the work for what was there before. */
  current: Scope | undefined;
}

/** One task for each path, so its operations run one at a time and paths never wait for each other. */
export class Sockets {
  readonly #scope: Scope;
  readonly #parts: WatcherParts;
  readonly #slots = new ScopedMap<string, Slot>();

  constructor(scope: Scope, parts: WatcherParts) {
    this.#scope = scope;
    this.#parts = parts;
  }

  /** Takes note that `socket` has come, been replaced or, without an incarnation, gone. */
  set(socket: string, incarnation: string | undefined): void {
    const wanted = incarnation ? new FoundPlugin({ socket, incarnation }, this.#parts) : undefined;
    const slot = this.#slots.get(socket);
    if (slot) {
      slot.wanted = wanted;
      slot.current?.end();
    } else if (wanted) {
      this.#scope.task('socket', socket, (scope) =>
        this.#follow(scope, socket, { wanted, current: undefined }),
      );
    }
    this.#parts.changed();
  }

  plugins(): FoundPlugin[] {
    return [...this.#slots.values()].flatMap(({ wanted }) => wanted ?? []);
  }

  views(): SocketView[] {
    return this.plugins().map(({ view }) => view);
  }

  async #follow(scope: Scope, socket: string, slot: Slot): Promise<void> {
    this.#slots.set(scope, socket, slot);
    for (let plugin = slot.wanted; plugin; plugin = slot.wanted) {
      const current = scope.child('plugin', '', { heldFor: heldForSocket(socket) });
      slot.current = current;
      // It gives up only when its scope has aborted.
      await plugin.register(current).catch(() => undefined);
      await new Promise<void>((resolve) => current.onAbort(resolve));
      await current.close();
      // When this service stops, its plugins stay registered.
      scope.throwIfAborted();
      await plugin.deregister(scope);
    }
    scope.end();
  }
}
