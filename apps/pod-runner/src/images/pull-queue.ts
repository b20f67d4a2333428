import type { Scope } from '@caulk/scope';

/** Turns to pull, first come first served. It holds one entry for each container that waits. */
export class PullQueue {
  readonly #waiting = new Set<() => void>();
  #free: number;

  constructor(parallel: number) {
    this.#free = parallel;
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
    // Each pull ahead has its own deadline.
    await owner.wait(turn, Infinity);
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
