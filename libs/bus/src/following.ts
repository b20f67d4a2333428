import { backoffMs, coalesced, type Scope, Wakeup } from '@caulk/scope';
import { decode } from './codec.js';
import type { SnapshotDefinition } from './definitions.js';
import { BusError } from './errors.js';
import { applyChanges, changesSchema, type KeyedCopy, stateOf } from './keyed.js';
import type { Link } from './link.js';
import type { Peers } from './peers.js';
import type { Requester, RequestOptions } from './requester.js';
import { KEYED, RESYNC_MS } from './sharing.js';
import type { TransportMessage } from './transport.js';

const RETRY = { firstDelayMs: 100, maxDelayMs: 2_000 };
const NEWLINE = 0x0a;

export interface Followed<State> {
  /** The newest state, kept while the owner is away. Undefined until its first answer. */
  readonly current: State | undefined;
  /** Why the last read failed, if it did. */
  readonly failure: Error | undefined;
  /** Reads the state now, for a caller that cannot wait for the next hint. */
  refresh(): Promise<State>;
}

interface Revised<State> {
  revision: Buffer;
  state: State;
  copy?: KeyedCopy;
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
  return revised(definition, reply, known);
}

function revised<State>(
  definition: SnapshotDefinition<State>,
  reply: Buffer,
  known: Revised<State> | undefined,
): Revised<State> {
  if (known?.revision.equals(reply)) return known;
  const split = reply.indexOf(NEWLINE) + 1;
  // Copied, or it would keep the whole reply alive.
  const revision = Buffer.from(reply.subarray(0, split));
  const body = reply.subarray(split);
  const what = `the ${definition.name} snapshot`;
  const { keyed } = definition;
  if (!revision.toString().startsWith(KEYED)) {
    return { revision, state: decode(definition.state, body, what) };
  }
  if (!keyed) throw new BusError('invalid', `${what} is keyed: use defineKeyedSnapshot for it`);
  const copy = applyChanges(keyed, known?.copy, decode(changesSchema, body, what), what);
  return { revision, state: stateOf(keyed, copy) as State, copy };
}

/**
 * Subscribes, then reads: at start, after a reconnect, when the owner returns, and on each hint
 * that does not itself bring the changes.
 */
export function follow<State>(
  { link, peers, requester }: { link: Link; peers: Peers; requester: Requester },
  owner: Scope,
  definition: SnapshotDefinition<State>,
  onState: (state: State) => void,
): Followed<State> {
  const stale = new Wakeup();
  let newest: Revised<State> | undefined;
  let failure: Error | undefined;
  let isReading = false;

  const show = (next: Revised<State>): State => {
    const isNew = next !== newest;
    newest = next;
    try {
      if (isNew && !scope.aborted) onState(next.state);
    } catch (error) {
      scope.report(error);
    }
    return next.state;
  };

  // One read at a time, so that an older state can never follow a newer one.
  const refresh = coalesced(async (): Promise<State> => {
    let next: Revised<State>;
    try {
      isReading = true;
      next = await fetchSnapshot(requester, definition, { signal: scope.signal }, newest);
      failure = undefined;
    } catch (error) {
      failure = error as Error;
      if (error instanceof BusError && error.code === 'invalid') {
        link.notice({ kind: 'invalid', message: error.message });
      }
      throw error;
    } finally {
      isReading = false;
    }
    return show(next);
  });

  const onHint = ({ data }: TransportMessage): void => {
    const hint = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    const split = hint.indexOf(NEWLINE) + 1;
    if (isReading || failure || !newest?.revision.equals(hint.subarray(0, split))) {
      stale.notify();
      return;
    }
    try {
      show(revised(definition, hint.subarray(split), newest));
    } catch {
      // The read meets the same fault, and reports it.
      stale.notify();
    }
  };

  const scope: Scope = owner.task('bus-follower', definition.name, async (task) => {
    link.subscribe(task, link.subjects.of('changed', definition), onHint);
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
