import type { Kernel } from './kernel.js';
import type { Process } from './process.js';

const USUAL_MS = 0.2;

/** One direction of a connection: what is sent arrives a little later, and in order. */
export class Wire {
  readonly #kernel: Kernel;
  #lastAt = 0;

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
  }

  send(to: Process, arrive: () => void, delayMs = 0): void {
    const { scheduler, random } = this.#kernel;
    this.#lastAt = Math.max(this.#lastAt, scheduler.now + delayMs + random.latency(USUAL_MS));
    scheduler.at(this.#lastAt, () => to.wake(arrive));
  }
}
