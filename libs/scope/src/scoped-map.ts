import type { Scope } from './scope.js';

interface Entry<V> {
  owner: Scope;
  value: V;
}

/** Keyed state with no `delete` to forget: an entry ends when its owner does. */
export class ScopedMap<K, V> implements Iterable<[K, V]> {
  readonly #entries = new Map<K, Entry<V>>();
  /** Each key's newest owner, until the last of its tasks and clean-ups has ended. */
  readonly #holders = new Map<K, Scope>();
  readonly #onChange: (key: K) => void;

  /** `onChange` is called after an entry is added, replaced or removed. */
  constructor(onChange: (key: K) => void = () => undefined) {
    this.#onChange = onChange;
  }

  get size(): number {
    return this.#entries.size;
  }

  has(key: K): boolean {
    return this.#open(key) !== undefined;
  }

  /** Undefined from the moment that the entry's owner aborts. */
  get(key: K): V | undefined {
    return this.#open(key)?.value;
  }

  /** The scope that has the key, or that had it and is still closing. */
  ownerOf(key: K): Scope | undefined {
    return this.#holders.get(key);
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
      this.#add(key, { owner, value });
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

  *keys(): IterableIterator<K> {
    for (const [key] of this) yield key;
  }

  *values(): IterableIterator<V> {
    for (const [, value] of this) yield value;
  }

  *[Symbol.iterator](): IterableIterator<[K, V]> {
    for (const [key, { owner, value }] of this.#entries) if (!owner.aborted) yield [key, value];
  }

  #open(key: K): Entry<V> | undefined {
    const entry = this.#entries.get(key);
    return entry?.owner.aborted ? undefined : entry;
  }

  /** A successor may hold the key by the time that a hook runs. Its entry is left alone. */
  #add(key: K, entry: Entry<V>): void {
    const { owner } = entry;
    this.#entries.set(key, entry);
    this.#holders.set(key, owner);
    let removed = false;
    owner.onAbort(() => {
      removed = this.#entries.get(key) === entry && this.#entries.delete(key);
    });
    // Not told during the abort, when the owner's siblings are half-way through theirs.
    owner.defer(() => {
      if (removed) this.#onChange(key);
    }, 'entry');
    owner.onClosed(() => {
      if (this.#holders.get(key) === owner) this.#holders.delete(key);
    });
  }
}
