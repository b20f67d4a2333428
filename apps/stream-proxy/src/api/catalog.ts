import { isDeepStrictEqual } from 'node:util';
import type { ApiObject } from '@caulk/contracts';

/** Enough to bridge the moment between a client's list and its watch. */
const MAX_REMOVALS = 32;

export interface Entry {
  /** With its `resourceVersion`. */
  object: ApiObject;
  addedAt: number;
  changedAt: number;
  removed: boolean;
}

/**
 * Gives the objects of one kind resource versions, so that a watch can take up where a list left off.
 * It is brought up to date only when someone asks, so an unwatched node pays nothing.
 */
export class Catalog {
  #version: number;
  #oldestKnown: number;
  #entries = new Map<string, Entry & { original: ApiObject }>();
  readonly #removals: Entry[] = [];

  /** `firstVersion` must be above any that an earlier process gave out. */
  constructor(firstVersion: number) {
    this.#version = this.#oldestKnown = firstVersion;
  }

  get version(): number {
    return this.#version;
  }

  /** In the order of namespace and name. Of two with one name, only the first. */
  get entries(): Entry[] {
    return [...this.#entries].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, entry]) => entry);
  }

  update(all: readonly ApiObject[]): this {
    const objects = new Map(all.toReversed().map((object) => [keyOf(object), object]));
    const gone = [...this.#entries].filter(
      ([key, { object }]) => objects.get(key)?.metadata.uid !== object.metadata.uid,
    );
    if (gone.length > 0) this.#forgetOldRemovals();
    for (const [key, entry] of gone) {
      this.#entries.delete(key);
      this.#removals.push({ ...this.#stamp(entry.object, entry.addedAt), removed: true });
    }
    for (const [key, object] of objects) {
      const old = this.#entries.get(key);
      if (old && isDeepStrictEqual(old.original, object)) old.original = object;
      else this.#entries.set(key, { ...this.#stamp(object, old?.addedAt), original: object });
    }
    return this;
  }

  /** What has changed after `version`, in order. Undefined if that is no longer known. */
  since(version: number): Entry[] | undefined {
    if (version < this.#oldestKnown || version > this.#version) return undefined;
    return [...this.#removals, ...this.#entries.values()]
      .filter(({ changedAt }) => changedAt > version)
      .sort((a, b) => a.changedAt - b.changedAt);
  }

  /** Runs before new ones come, so that every watch sees all of the last update's, however many. */
  #forgetOldRemovals(): void {
    const dropped = this.#removals.splice(0, Math.max(0, this.#removals.length - MAX_REMOVALS));
    this.#oldestKnown = dropped.at(-1)?.changedAt ?? this.#oldestKnown;
  }

  #stamp(object: ApiObject, addedAt: number | undefined): Entry {
    const changedAt = ++this.#version;
    const metadata = { ...object.metadata, resourceVersion: String(changedAt) };
    return {
      object: { ...object, metadata },
      addedAt: addedAt ?? changedAt,
      changedAt,
      removed: false,
    };
  }
}

function keyOf({ metadata }: ApiObject): string {
  return `${metadata.namespace ?? ''} ${metadata.name}`;
}
