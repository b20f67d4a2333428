import type { Scope } from '@caulk/scope';

/**
 * Lets a few pieces of work start at a time, so that a thousand handshakes do not make each other
 * miss their deadlines. A place is given up after `holdMs` at the latest, so a hung one blocks nobody.
 */
export class Gate {
  readonly #holdMs: number;
  readonly #queue = new Set<() => void>();
  #places: number;

  constructor(places: number, holdMs: number) {
    this.#places = places;
    this.#holdMs = holdMs;
  }

  /** The place is held until `owner` closes, or the time is up. */
  async enter(owner: Scope): Promise<void> {
    const scope = owner.child('gate');
    const admitted = new Promise<void>((resolve) => {
      const admit = (): void => {
        scope.defer(() => this.#leave(), 'place');
        scope.after(this.#holdMs, () => scope.end());
        resolve();
      };
      this.#queue.add(admit);
      scope.onAbort(() => this.#queue.delete(admit));
    });
    this.#admit();
    await owner.wait(admitted, Infinity);
  }

  #leave(): void {
    this.#places++;
    this.#admit();
  }

  #admit(): void {
    for (const admit of this.#queue) {
      if (this.#places === 0) return;
      this.#places--;
      this.#queue.delete(admit);
      admit();
    }
  }
}
