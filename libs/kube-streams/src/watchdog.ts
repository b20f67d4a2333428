import type { Scope } from '@caulk/scope';

/** Fires when it has not been touched for a while. A touch costs a clock read, not a timer. */
export class Watchdog {
  readonly #scope: Scope;
  readonly #timeoutMs: number;
  readonly #fire: () => void;
  #touchedAt: number | undefined;
  #cancel: (() => void) | undefined;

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
    this.#cancel ??= this.#scope.after(this.#timeoutMs, this.#check);
  }

  /** Stops the time until the next touch. */
  rest(): void {
    this.#touchedAt = undefined;
  }

  readonly #check = (): void => {
    this.#cancel = undefined;
    if (this.#touchedAt === undefined) return;
    const leftMs = this.#touchedAt + this.#timeoutMs - performance.now();
    if (leftMs > 0) {
      this.#cancel = this.#scope.after(Math.ceil(leftMs), this.#check);
    } else {
      this.#touchedAt = undefined;
      this.#fire();
    }
  };
}
