import type { Scope } from '@caulk/scope';

/** Fires when it has not been touched for a while. A touch costs a clock read, not a timer. */
export class Watchdog {
  readonly #scope: Scope;
  readonly #timeoutMs: number;
  readonly #fire: () => void;
  #touchedAt: number | undefined;
  #armed = false;

  /** It starts at rest. With a timeout of 0 it never fires. */
  constructor(scope: Scope, timeoutMs: number, fire: () => void) {
    this.#scope = scope;
    this.#timeoutMs = timeoutMs;
    this.#fire = fire;
  }

  /** Starts the time anew. */
  touch(): void {
    if (this.#timeoutMs === 0) return;
    this.#touchedAt = performance.now();
    if (!this.#armed) this.#arm(this.#timeoutMs);
  }

  /** Stops the time until the next touch. */
  rest(): void {
    this.#touchedAt = undefined;
  }

  #arm(delayMs: number): void {
    this.#armed = true;
    // After a stall, timers come before the bytes that arrived meanwhile, so those get their turn first.
    this.#scope.after(delayMs, () => setImmediate(this.#check));
  }

  readonly #check = (): void => {
    this.#armed = false;
    if (this.#touchedAt === undefined || this.#scope.aborted) return;
    const leftMs = this.#touchedAt + this.#timeoutMs - performance.now();
    if (leftMs > 0) {
      this.#arm(Math.ceil(leftMs));
    } else {
      this.#touchedAt = undefined;
      this.#fire();
    }
  };
}
