import { NO_DEADLINE } from './clock.js';
import type { Scope } from './scope.js';

/** Lets a few scopes in at a time, in the order that they came. It holds an entry for each that waits. */
export class Gate {
  readonly #waiting = new Set<() => void>();
  #free: number;

  constructor(places: number) {
    this.#free = places;
  }

  /** Resolves when it is `owner`'s turn. Closing `owner` gives up the turn, or the place in line. */
  async enter(owner: Scope): Promise<void> {
    owner.throwIfAborted();
    const turn = new Promise<void>((admit) => {
      this.#waiting.add(admit);
      owner.defer(() => {
        if (!this.#waiting.delete(admit)) this.#free++;
        this.#admit();
      }, 'turn');
    });
    this.#admit();
    // The deadline is the owner's, or that of each scope ahead of it.
    await owner.wait(turn, NO_DEADLINE);
  }

  #admit(): void {
    for (const admit of this.#waiting) {
      if (this.#free === 0) return;
      this.#free--;
      this.#waiting.delete(admit);
      admit();
    }
  }
}
