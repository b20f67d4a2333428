/** Runs the work of each key one piece at a time. A key is held only while it has work. */
export class Turns {
  readonly #newest = new Map<string, Promise<void>>();

  async take(key: string, work: () => Promise<void>): Promise<void> {
    const turn = this.#newest.get(key)?.then(work, work) ?? work();
    this.#newest.set(key, turn);
    try {
      await turn;
    } finally {
      if (this.#newest.get(key) === turn) this.#newest.delete(key);
    }
  }
}
