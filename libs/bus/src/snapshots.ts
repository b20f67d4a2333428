import { backoffMs, coalesced, type Scope, Wakeup } from '@caulk/scope';
import { decode, encode } from './codec.js';
import type { SnapshotDefinition } from './definitions.js';
import { BusError } from './errors.js';
import type { Link } from './link.js';
import type { Peers } from './peers.js';
import type { Requester, RequestOptions } from './requester.js';
import { respond } from './responder.js';

/** The net under a lost hint. An unchanged state is not sent again. */
const RESYNC_MS = 30_000;
const RETRY = { firstDelayMs: 100, maxDelayMs: 2_000 };
const NEWLINE = 0x0a;

export interface Shared {
  /** Tells followers that the state has changed. Cheap: calls in one turn become one hint. */
  readonly changed: () => void;
}

export interface ShareOptions {
  /** How long to gather changes before followers are told. A read sees them at once. */
  hintDelayMs?: () => number;
}

export interface Followed<State> {
  /** The newest state, kept while the owner is away. Undefined until its first answer. */
  readonly current: State | undefined;
  /** Why the last read failed, if it did. */
  readonly failure: Error | undefined;
  /** Reads the state now, for a caller that cannot wait for the next hint. */
  refresh(): Promise<State>;
}

/** A reply is the state's revision, a newline, and the state unless the asker has that revision. */
export function share<State>(
  link: Link,
  scope: Scope,
  definition: SnapshotDefinition<State>,
  read: () => State | undefined,
  { hintDelayMs }: ShareOptions,
): Shared {
  const instance = link.uniqueId();
  let changes = 0;
  let hintDue = false;
  respond(link, scope, 'snapshot', definition, (known) => {
    const revision = Buffer.from(`${instance}/${changes}\n`);
    if (revision.equals(known)) return revision;
    const state = read();
    if (state === undefined) throw new BusError('not-ready', `${definition.owner} is not ready`);
    return Buffer.concat([revision, encode(state)]);
  });
  const hint = (): void => {
    hintDue = false;
    if (!scope.aborted) link.publish(link.subjects.of('changed', definition));
  };
  const changed = (): void => {
    changes++;
    if (hintDue) return;
    hintDue = true;
    if (hintDelayMs) scope.after(hintDelayMs(), hint);
    else queueMicrotask(hint);
  };
  scope.on(link, 'up', changed);
  changed();
  return { changed };
}

interface Revised<State> {
  revision: Buffer;
  state: State;
}

export async function fetchSnapshot<State>(
  requester: Requester,
  definition: SnapshotDefinition<State>,
  options: RequestOptions,
  known?: Revised<State>,
): Promise<Revised<State>> {
  const reply = await requester.ask(
    'snapshot',
    definition,
    known?.revision ?? Buffer.of(),
    options,
  );
  if (known?.revision.equals(reply)) return known;
  const split = reply.indexOf(NEWLINE) + 1;
  return {
    // Copied, or it would keep the whole reply alive.
    revision: Buffer.from(reply.subarray(0, split)),
    state: decode(definition.state, reply.subarray(split), `the ${definition.name} snapshot`),
  };
}

/** Subscribes, then reads: at start, on each hint, after a reconnect and when the owner returns. */
export function follow<State>(
  { link, peers, requester }: { link: Link; peers: Peers; requester: Requester },
  owner: Scope,
  definition: SnapshotDefinition<State>,
  onState: (state: State) => void,
): Followed<State> {
  const stale = new Wakeup();
  let newest: Revised<State> | undefined;
  let failure: Error | undefined;

  // One read at a time, so that an older state can never follow a newer one.
  const refresh = coalesced(async (): Promise<State> => {
    const before = newest;
    try {
      newest = await fetchSnapshot(requester, definition, { signal: scope.signal }, before);
      failure = undefined;
    } catch (error) {
      failure = error as Error;
      if (error instanceof BusError && error.code === 'invalid') {
        link.notice({ kind: 'invalid', message: error.message });
      }
      throw error;
    }
    const { state } = newest;
    try {
      if (newest !== before && !scope.aborted) onState(state);
    } catch (error) {
      scope.report(error);
    }
    return state;
  });

  const scope: Scope = owner.task('bus-follower', definition.name, async (task) => {
    link.subscribe(task, link.subjects.of('changed', definition), stale.notify);
    peers.onReturn(task, definition.owner, stale.notify);
    for (let failures = 1; ;) {
      await refresh().catch(() => undefined);
      const hinted = await stale.wait(task, failure ? backoffMs(RETRY, failures) : RESYNC_MS);
      failures = failure && !hinted ? failures + 1 : 1;
    }
  });
  return {
    get current() {
      return newest?.state;
    },
    get failure() {
      return failure;
    },
    refresh,
  };
}
