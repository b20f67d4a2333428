/** The one source of chance: the same seed gives the same numbers. It is sfc32. */
export class SeededRandom {
  #a = 0x9e3779b9;
  #b: number;
  #c: number;
  #count = 1;

  constructor(seed: number) {
    this.#b = seed | 0;
    this.#c = Math.floor(seed / 2 ** 32);
    // Neighbouring seeds begin alike.
    for (let round = 0; round < 20; round++) this.fraction();
  }

  /** From 0 up to, but not including, 1. */
  fraction(): number {
    const sum = (this.#a + this.#b + this.#count++) | 0;
    this.#a = this.#b ^ (this.#b >>> 9);
    this.#b = (this.#c + (this.#c << 3)) | 0;
    this.#c = (((this.#c << 21) | (this.#c >>> 11)) + sum) | 0;
    return (sum >>> 0) / 2 ** 32;
  }

  integer(limit: number): number {
    return Math.floor(this.fraction() * limit);
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  /** Every order of magnitude between the two is as likely as any other. */
  between(least: number, most: number): number {
    return least * (most / least) ** this.fraction();
  }

  /** Near the usual time, and now and then far longer. */
  latency(usualMs: number): number {
    return usualMs * (0.25 + 1.5 * this.fraction()) * (this.chance(0.02) ? 10 : 1);
  }

  pick<T>(items: readonly [T, ...T[]]): T;
  pick<T>(items: readonly T[]): T | undefined;
  pick<T>(items: readonly T[]): T | undefined {
    return items[this.integer(items.length)];
  }

  hex(digits: number): string {
    return Array.from({ length: digits }, () => this.integer(16).toString(16)).join('');
  }
}
