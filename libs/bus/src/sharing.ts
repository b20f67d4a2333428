import type { Scope } from '@caulk/scope';
import { encode } from './codec.js';
import type { Definition, SnapshotDefinition } from './definitions.js';
import { BusError } from './errors.js';
import { KeyedOriginal, type KeyedSource } from './keyed.js';
import type { Link } from './link.js';
import { respond } from './responder.js';

// A reply is the state's revision, a newline, and the state unless the asker has that revision.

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
  respond(link, scope, 'snapshot', definition, (request) => {
    const known = Buffer.from(request).toString();
    const since = known.startsWith(instance) ? Number(known.slice(instance.length)) || 0 : 0;
    // A new reader gets every entry anyway, so it gets them fresh.
    if (since === 0) original.changed();
    if (!original.update()) throw notReady(definition);
    const changes = since === original.revision ? '' : original.changesSince(since);
    return Buffer.from(`${instance}${original.revision}\n${changes}`);
  });
  const hint = startHints(link, scope, definition, options);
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

/** Hints now and after each reconnect. Returns what asks for one more. */
function startHints(
  link: Link,
  scope: Scope,
  definition: Definition,
  { hintDelayMs }: ShareOptions,
): () => void {
  let due = false;
  const send = (): void => {
    due = false;
    if (!scope.aborted) link.publish(link.subjects.of('changed', definition));
  };
  const hint = (): void => {
    if (due) return;
    due = true;
    if (hintDelayMs) scope.after(hintDelayMs(), send);
    else queueMicrotask(send);
  };
  scope.on(link, 'up', hint);
  hint();
  return hint;
}
