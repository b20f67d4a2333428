import type { Scope } from '@caulk/scope';
import { encode } from './codec.js';
import type { Definition, SnapshotDefinition } from './definitions.js';
import { BusError } from './errors.js';
import { KeyedOriginal, type KeyedSource } from './keyed.js';
import type { Link } from './link.js';
import { pageBytes } from './pages.js';
import { respond } from './responder.js';

// A reply is the state's revision, a newline, and the state unless the asker has that revision.
// A hint is empty, or a revision and a newline before the reply that its holder would be given.

/** The net under a lost hint. An unchanged state is not sent again. */
export const RESYNC_MS = 30_000;
/** Leads a revision that is followed by changes, in place of the state. */
export const KEYED = 'keyed ';

export interface Shared {
  /** Tells followers that the state has changed. Cheap: calls in one turn become one hint. */
  readonly changed: () => void;
}

export interface SharedKeyed {
  /** That key's entry was added, changed or removed. With no key, anything may have changed. */
  readonly changed: (key?: string) => void;
}

export interface ShareOptions {
  /** How long to gather changes before followers are told. A read sees them at once. */
  hintDelayMs?: () => number;
}

export function share<State>(
  link: Link,
  scope: Scope,
  definition: SnapshotDefinition<State>,
  read: () => State | undefined,
  options: ShareOptions,
): Shared {
  const instance = link.uniqueId();
  let changes = 0;
  respond(link, scope, 'snapshot', definition, (known) => {
    const revision = Buffer.from(`${instance}/${changes}\n`);
    if (revision.equals(known)) return revision;
    const state = read();
    if (state === undefined) throw notReady(definition);
    return Buffer.concat([revision, encode(state)]);
  });
  const hint = startHints(link, scope, definition, options);
  return {
    changed: () => {
      changes++;
      hint();
    },
  };
}

export function shareKeyed(
  link: Link,
  scope: Scope,
  definition: Definition,
  source: KeyedSource<unknown, unknown>,
  options: ShareOptions,
): SharedKeyed {
  const instance = `${KEYED}${link.uniqueId()}/`;
  const original = new KeyedOriginal(source, scope.clock, RESYNC_MS);
  const replyTo = (since: number): string => {
    const changes = since === original.revision ? '' : original.changesSince(since);
    return `${instance}${original.revision}\n${changes}`;
  };
  respond(link, scope, 'snapshot', definition, (request) => {
    const known = Buffer.from(request).toString();
    const since = known.startsWith(instance) ? Number(known.slice(instance.length)) || 0 : 0;
    // A new reader gets every entry anyway, so it gets them fresh.
    if (since === 0) original.changed();
    if (!original.update()) throw notReady(definition);
    return Buffer.from(replyTo(since));
  });
  /** The revision that the last hint brought followers to, or 0 if that is not known. */
  let hinted = 0;
  const changesToTell = (): Buffer | undefined => {
    const since = hinted;
    hinted = original.revision > 0 && original.update() ? original.revision : 0;
    if (since === 0 || hinted === 0) return Buffer.of();
    if (since === hinted) return undefined;
    const changes = Buffer.from(`${instance}${since}\n${replyTo(since)}`);
    return changes.length > pageBytes(link) ? Buffer.of() : changes;
  };
  // In a turn of its own, as any read is, so that it never shows a change that is half made.
  const { hintDelayMs = (): number => 0 } = options;
  const hint = startHints(link, scope, definition, { hintDelayMs }, changesToTell);
  return {
    changed: (key) => {
      original.changed(key);
      hint();
    },
  };
}

function notReady({ owner }: Definition): BusError {
  return new BusError('not-ready', `${owner} is not ready`);
}

/**
 * Hints now and after each reconnect. Returns what asks for one more.
 * `content` is undefined if followers have nothing to learn.
 */
function startHints(
  link: Link,
  scope: Scope,
  definition: Definition,
  { hintDelayMs }: ShareOptions,
  content = (): Buffer | undefined => Buffer.of(),
): () => void {
  const subject = link.subjects.of('changed', definition);
  let due = false;
  let mustRead = true;
  const send = (): void => {
    due = false;
    if (scope.aborted) return;
    const data = mustRead ? Buffer.of() : content();
    mustRead = false;
    if (data) link.publish(subject, data);
  };
  const hint = (): void => {
    if (due) return;
    due = true;
    if (hintDelayMs) scope.after(hintDelayMs(), send);
    else queueMicrotask(send);
  };
  scope.on(link, 'up', () => {
    mustRead = true;
    hint();
  });
  hint();
  return hint;
}
