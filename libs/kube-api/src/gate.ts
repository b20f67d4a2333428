import type { Scope } from '@caulk/scope';

/** Lets a few scopes in at a time, in the order that they came. */
export class Gate {
  readonly #waiting = new Set<() => void>();
  #free: number;

  constructor(places: number) {
    this.#free = places;
  }

  /** The place, or the turn in the queue, is given up when `scope` aborts. */
  async enter(scope: Scope): Promise<void> {
    scope.throwIfAborted();
    let admit = (): void => undefined;
    const admitted = new Promise<void>((resolve) => (admit = resolve));
    this.#waiting.add(admit);
    scope.onAbort(() => {
      if (!this.#waiting.delete(admit)) this.#free++;
      this.#admitNext();
    });
    this.#admitNext();
    await scope.wait(admitted, Infinity);
  }

  #admitNext(): void {
    const [next] = this.#waiting;
    if (!next || this.#free === 0) return;
    this.#free--;
    this.#waiting.delete(next);
    next();
  }
}
