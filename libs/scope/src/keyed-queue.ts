import { Gate } from './gate.js';
import type { Scope } from './scope.js';

/** One operation at a time for each key, in the order that they came. An idle key is not kept. */
export class KeyedQueue<K> {
  readonly #lines = new Map<K, { gate: Gate; length: number }>();

  /** Closing `owner` gives up the place in line. Work that has begun keeps the key until it ends. */
  async run<T>(owner: Scope, key: K, work: (scope: Scope) => Promise<T>): Promise<T> {
    await using turn = owner.child('turn');
    const line = this.#lines.get(key) ?? { gate: new Gate(1), length: 0 };
    this.#lines.set(key, line);
    line.length++;
    turn.defer(() => {
      if (--line.length === 0) this.#lines.delete(key);
    }, 'entry');
    await line.gate.enter(turn);
    turn.throwIfAborted();
    let finish = (): void => undefined;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    turn.defer(() => finished, 'task');
    try {
      return await work(turn);
    } finally {
      finish();
    }
  }
}
