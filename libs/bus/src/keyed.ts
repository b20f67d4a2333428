import type { Clock } from '@caulk/scope';
import { check } from './codec.js';
import type { KeyedParts, Schema } from './definitions.js';

/*
 * A keyed state is a linked list: each entry names the key of the next. A removal or a move is then
 * a change to a neighbour's link, so the owner keeps no log and no record of what has gone, and
 * can still bring a follower of any age up to date.
 */

/** Each call must show the state as it is now. All the calls for one read are made in one turn. */
export interface KeyedSource<Entry, Rest> {
  /** The state without its list. Undefined for "not ready". */
  rest: () => Rest | undefined;
  /** In the list's order. */
  keys: () => Iterable<string>;
  /** Undefined leaves the key out of the list. */
  entry: (key: string) => Entry | undefined;
}

/** On the wire. `rest` and an entry's value are left out if the reader has them. */
interface Changes {
  first: string | null;
  entries: [key: string, next: string | null, value?: unknown][];
  rest?: unknown;
}

export const changesSchema: Schema<Changes> = {
  parse(input) {
    const isLink = (link: unknown): boolean => link === null || typeof link === 'string';
    const isEntry = (each: unknown): boolean =>
      Array.isArray(each) && typeof each[0] === 'string' && isLink(each[1]);
    const { first, entries } = Object(input) as Record<string, unknown>;
    if (isLink(first) && Array.isArray(entries) && entries.every(isEntry)) return input as Changes;
    throw new Error('it is not a list of changes');
  },
};

/** A value, and the revision that gave it. */
interface Dated<T> {
  value: T;
  revision: number;
}

interface Kept {
  json: Dated<string>;
  next: Dated<string | null>;
}

/** The owner's side: the state as it was last read, and when each part of it changed. */
export class KeyedOriginal {
  readonly #source: KeyedSource<unknown, unknown>;
  readonly #clock: Clock;
  readonly #compareAllMs: number;
  /** Only keys of `#entries`, so it is bounded even if nobody reads. */
  readonly #changed = new Set<string>();
  #entries = new Map<string, Kept>();
  #rest: Dated<string> = { value: '', revision: 0 };
  #compareAllAt = -Infinity;
  revision = 0;

  /** A change that the owner fails to tell is found by the first read after `compareAllMs`. */
  constructor(source: KeyedSource<unknown, unknown>, clock: Clock, compareAllMs: number) {
    this.#source = source;
    this.#clock = clock;
    this.#compareAllMs = compareAllMs;
  }

  changed(key?: string): void {
    if (key === undefined) this.#compareAllAt = -Infinity;
    else if (this.#entries.has(key)) this.#changed.add(key);
  }

  /** Takes in the source's state, or returns false if it is not ready. */
  update(): boolean {
    const rest = this.#source.rest();
    if (rest === undefined) return false;
    const now = this.#clock.monotonic();
    const all = now >= this.#compareAllAt;
    const texts = this.#readEntries(all);
    const restText = JSON.stringify(rest);
    // Nothing below throws, so a source that does leaves no revision half made.
    const revision = this.revision + 1;
    const dated = <T>(value: T, before: Dated<T> | undefined): Dated<T> => {
      if (before?.value === value) return before;
      this.revision = revision;
      return { value, revision };
    };
    const before = this.#entries;
    const keys = [...texts.keys()];
    if (keys.length !== before.size) this.revision = revision;
    this.#entries = new Map(
      [...texts].map(([key, text], index) => {
        const { json, next } = before.get(key) ?? {};
        return [key, { json: dated(text, json), next: dated(keys[index + 1] ?? null, next) }];
      }),
    );
    this.#rest = dated(restText, this.#rest);
    this.#changed.clear();
    if (all) this.#compareAllAt = now + this.#compareAllMs;
    return true;
  }

  /** What a reader that has revision `since` lacks, as JSON. Since 0, that is all. */
  changesSince(since: number): string {
    const entries: string[] = [];
    for (const [key, { json, next }] of this.#entries) {
      if (json.revision <= since && next.revision <= since) continue;
      const value = json.revision > since ? `,${json.value}` : '';
      entries.push(`[${JSON.stringify(key)},${JSON.stringify(next.value)}${value}]`);
    }
    const [first = null] = this.#entries.keys();
    const rest = this.#rest.revision > since ? `,"rest":${this.#rest.value}` : '';
    return `{"first":${JSON.stringify(first)},"entries":[${entries.join()}]${rest}}`;
  }

  #readEntries(all: boolean): Map<string, string> {
    const texts = new Map<string, string>();
    for (const key of this.#source.keys()) {
      const kept = all || this.#changed.has(key) ? undefined : this.#entries.get(key);
      const entry = kept ? undefined : this.#source.entry(key);
      if (kept) texts.set(key, kept.json.value);
      else if (entry !== undefined) texts.set(key, JSON.stringify(entry));
    }
    return texts;
  }
}

/** A reader's side. */
export interface KeyedCopy {
  rest: object;
  /** In the list's order. */
  entries: ReadonlyMap<string, { next: string | null; value: unknown }>;
}

/** Leaves `before` as it is. The new copy shares the entries that have not changed. */
export function applyChanges(
  parts: KeyedParts,
  before: KeyedCopy | undefined,
  changes: Changes,
  what: string,
): KeyedCopy {
  return check(what, () => {
    const changed = new Map(changes.entries.map((change) => [change[0], change]));
    const entries = new Map<string, { next: string | null; value: unknown }>();
    for (let key = changes.first; key !== null;) {
      const change = changed.get(key);
      let entry = before?.entries.get(key);
      if (change?.length === 3) entry = { next: change[1], value: parts.entry.parse(change[2]) };
      else if (change && entry) entry = { next: change[1], value: entry.value };
      if (!entry || entries.has(key)) throw new Error(`the list is broken at the key ${key}`);
      entries.set(key, entry);
      key = entry.next;
    }
    const rest = before && !('rest' in changes) ? before.rest : parts.rest.parse(changes.rest);
    return { rest, entries };
  });
}

export function stateOf({ list }: KeyedParts, { rest, entries }: KeyedCopy): unknown {
  return { ...rest, [list]: Array.from(entries.values(), ({ value }) => value) };
}
