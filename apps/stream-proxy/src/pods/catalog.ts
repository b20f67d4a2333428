import { isDeepStrictEqual } from 'node:util';
import type { PodView } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';

/** Enough to bridge the moment between a client's list and its watch. */
const MAX_REMOVALS = 32;

export interface Entry {
  /** With its `resourceVersion`. */
  pod: Pod;
  addedAt: number;
  changedAt: number;
  removed: boolean;
}

/**
 * Gives the pods resource versions, so that a watch can take up where a list left off.
 * It is brought up to date only when someone asks, so an unwatched node pays nothing.
 */
export class Catalog {
  #version: number;
  #oldestKnown: number;
  #source: readonly PodView[] | undefined;
  #entries = new Map<string, Entry & { original: Pod }>();
  readonly #removals: Entry[] = [];

  /** `firstVersion` must be above any that an earlier process gave out. */
  constructor(firstVersion: number) {
    this.#version = this.#oldestKnown = firstVersion;
  }

  get version(): number {
    return this.#version;
  }

  /** In the order of namespace and name. Of two pods with one name, only the predecessor. */
  get entries(): Entry[] {
    return [...this.#entries].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, entry]) => entry);
  }

  update(views: readonly PodView[]): this {
    if (views === this.#source) return this;
    this.#source = views;
    this.#forgetOldRemovals();
    const pods = new Map(views.toReversed().map(({ pod }) => [keyOf(pod), pod]));
    for (const [key, entry] of this.#entries) {
      if (pods.get(key)?.metadata.uid === entry.pod.metadata.uid) continue;
      this.#entries.delete(key);
      this.#removals.push({ ...this.#stamp(entry.pod, entry.addedAt), removed: true });
    }
    for (const [key, pod] of pods) {
      const old = this.#entries.get(key);
      // A pod that has not changed is the same object, except once after pod-runner restarts.
      if (old && isDeepStrictEqual(old.original, pod)) old.original = pod;
      else this.#entries.set(key, { ...this.#stamp(pod, old?.addedAt), original: pod });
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

  /** Runs before an update, so that a watch sees all of that update's, however many. */
  #forgetOldRemovals(): void {
    const dropped = this.#removals.splice(0, Math.max(0, this.#removals.length - MAX_REMOVALS));
    this.#oldestKnown = dropped.at(-1)?.changedAt ?? this.#oldestKnown;
  }

  #stamp(pod: Pod, addedAt: number | undefined): Entry {
    const changedAt = ++this.#version;
    const metadata = { ...pod.metadata, resourceVersion: String(changedAt) };
    return { pod: { ...pod, metadata }, addedAt: addedAt ?? changedAt, changedAt, removed: false };
  }
}

function keyOf({ metadata }: Pod): string {
  return `${metadata.namespace} ${metadata.name}`;
}
