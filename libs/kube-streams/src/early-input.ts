const HIGH_WATER_BYTES = 64 * 1024;
const EVENT_OVERHEAD_BYTES = 128;

/** Holds what a client sends before the other side is there to take it. */
export class EarlyInput<Listener> {
  #listener: Listener | undefined;
  #held: ((listener: Listener) => void)[] = [];
  #heldBytes = 0;

  /** Whether the client should be paused. */
  get full(): boolean {
    return this.#heldBytes >= HIGH_WATER_BYTES;
  }

  /** `lent` is copied if it has to wait. */
  pass(deliver: (listener: Listener, bytes: Buffer) => void, lent: Buffer = Buffer.of()): void {
    if (this.#listener) {
      deliver(this.#listener, lent);
      return;
    }
    const copy = Buffer.from(lent);
    this.#heldBytes += copy.length + EVENT_OVERHEAD_BYTES;
    this.#held.push((listener) => deliver(listener, copy));
  }

  listen(listener: Listener): void {
    this.#listener = listener;
    this.#heldBytes = 0;
    for (const deliver of this.#held.splice(0)) deliver(listener);
  }
}
