interface Step {
  at: number;
  order: number;
  /** Undefined once it is cancelled. */
  run: (() => void) | undefined;
}

/** Node runs every promise's reactions between two immediates, and a batch costs one system call. */
const BATCH = 512;

/** Virtual time. One step runs at a time, and all that it wakes runs before the next. */
export class Scheduler {
  /** Milliseconds since the simulation began. */
  now = 0;
  steps = 0;
  readonly #heap: Step[] = [];
  #added = 0;

  /** Returns what cancels it. Steps that are due together run in the order of their adding. */
  after(delayMs: number, run: () => void): () => void {
    return this.at(this.now + Math.max(0, delayMs), run);
  }

  at(time: number, run: () => void): () => void {
    if (Number.isNaN(time)) throw new RangeError('a delay is not a number');
    const step: Step = { at: time, order: this.#added++, run };
    if (time !== Infinity) this.#push(step);
    return () => (step.run = undefined);
  }

  /** Takes steps for as long as `goOn`, which is asked after each, says so. */
  run(goOn: () => boolean): Promise<void> {
    return new Promise((resolve, reject: (error: Error) => void) => {
      let over = false;
      const turn = (): void => {
        if (over) return;
        try {
          over = !goOn();
          if (!over) this.#step();
        } catch (error) {
          over = true;
          reject(error as Error);
        }
      };
      const batch = (): void => {
        if (over) return resolve();
        for (let count = 0; count < BATCH; count++) setImmediate(turn);
        setImmediate(batch);
      };
      batch();
    });
  }

  #step(): void {
    for (let step = this.#pop(); step; step = this.#pop()) {
      if (!step.run) continue;
      this.now = step.at;
      this.steps++;
      step.run();
      return;
    }
    throw new Error('all wait, and nothing is due');
  }

  #push(step: Step): void {
    const heap = this.#heap;
    let at = heap.length;
    while (at > 0) {
      const parent = heap[(at - 1) >> 1];
      if (!parent || !isBefore(step, parent)) break;
      heap[at] = parent;
      at = (at - 1) >> 1;
    }
    heap[at] = step;
  }

  #pop(): Step | undefined {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (!last || last === first) return first;
    for (let at = 0; ;) {
      const left = heap[2 * at + 1];
      const right = heap[2 * at + 2];
      const child = left && right && isBefore(right, left) ? right : left;
      if (!child || !isBefore(child, last)) {
        heap[at] = last;
        return first;
      }
      heap[at] = child;
      at = 2 * at + (child === left ? 1 : 2);
    }
  }
}

function isBefore(a: Step, b: Step): boolean {
  return a.at < b.at || (a.at === b.at && a.order < b.order);
}
