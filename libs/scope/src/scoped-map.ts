import type { Scope } from './scope.js';

interface Entry<V> {
  owner: Scope;
  value: V;
}

/** Keyed state with no `delete` to forget: an entry ends when its owner does. */
export class ScopedMap<K, V> implements Iterable<[K, V]> {
  readonly #entries = new Map<K, Entry<V>>();
  readonly #onChange: (key: K) => void;

  /** `onChange` is called after an entry is added, replaced or removed. */
  constructor(onChange: (key: K) => void = () => undefined) {
    this.#onChange = onChange;
  }

  get size(): number {
    return this.#entries.size;
  }

  has(key: K): boolean {
    return this.#entries.has(key);
  }

  get(key: K): V | undefined {
    return this.#entries.get(key)?.value;
  }

  ownerOf(key: K): Scope | undefined {
    return this.#entries.get(key)?.owner;
  }

  /**
   * Gives `key` to `owner`, and starts to close the scope that held it. The same owner only
   * changes the value. An owner that has aborted is refused, so a late one displaces nobody.
   */
  set(owner: Scope, key: K, value: V): void {
    owner.throwIfAborted();
    const displaced = this.#entries.get(key);
    if (displaced?.owner === owner) {
      displaced.value = value;
    } else {
      const entry = { owner, value };
      this.#entries.set(key, entry);
      owner.defer(() => this.#remove(key, entry), 'entry');
      displaced?.owner.end();
    }
    this.#onChange(key);
  }

  /** `set`, and then waits until the scope that held the key has closed. */
  async claim(owner: Scope, key: K, value: V): Promise<void> {
    const displaced = this.ownerOf(key);
    this.set(owner, key, value);
    if (displaced !== owner) await displaced?.close();
  }

  keys(): IterableIterator<K> {
    return this.#entries.keys();
  }

  *values(): IterableIterator<V> {
    for (const { value } of this.#entries.values()) yield value;
  }

  *[Symbol.iterator](): IterableIterator<[K, V]> {
    for (const [key, { value }] of this.#entries) yield [key, value];
  }

  #remove(key: K, entry: Entry<V>): void {
    // A successor may hold the key by now; leave its entry alone.
    if (this.#entries.get(key) !== entry) return;
    this.#entries.delete(key);
    this.#onChange(key);
  }
}
