import { isDeepStrictEqual } from 'node:util';
import { CONFIG_ANNOTATION } from '@caulk/pod-spec';
import { STOP_REASON } from '../run/phase.js';
import { SOURCE, spansRun } from '../run/record.js';
import type { Runs } from '../run/runs.js';
import type { Listing } from '../runtime/listing.js';
import { type Admission, beginRun, retireFound } from './begin.js';
import { findOrphans, type Orphans } from './orphans.js';
import { isOver } from './scheduled.js';
import { type Sources, waitersOf } from './wanted.js';

/** Gives a run to each of this agent's sandboxes that has none. */
export class Adoption {
  /** Undefined until the runtime has been listed. */
  orphans: Orphans | undefined;
  readonly #admission: Admission;
  /** The runs that the runtime had at the start, and whose records were lost or damaged. */
  readonly #lost = new Set<number>();

  constructor(admission: Admission) {
    this.#admission = admission;
  }

  onListing(listing: Listing): void {
    const { context, runs } = this.#admission;
    const orphans = findOrphans(listing, context.service.config.agentId, (run, uid) =>
      hasRun(runs, run, uid),
    );
    for (const run of orphans.own.keys()) {
      if (!this.orphans) this.#lost.add(run);
      context.store.noteStored(run);
    }
    const changed = !isDeepStrictEqual(orphans, this.orphans);
    this.orphans = orphans;
    if (changed) context.onRunChange();
  }

  /** One whose record was lost goes on if its pod is wanted. Any other is stopped and removed. */
  settle(sources: Sources, unread: (source: string) => boolean): void {
    const { runs } = this.#admission;
    const own = this.orphans?.own;
    // The newest first, as the earlier runs of a pod that was drained belong to it.
    for (const [run, { pod, source, revision }] of [...(own ?? [])].sort(([a], [b]) => b - a)) {
      const { uid } = pod.metadata;
      if (unread(source)) continue;
      const wanted = waitersOf(runs.records, sources, false).find(
        ({ pod: { metadata } }) =>
          metadata.uid === uid &&
          (revision === undefined ||
            metadata.annotations?.[CONFIG_ANNOTATION.revision] === revision),
      );
      if (wanted?.source === SOURCE.api && !wanted.fit && !isOver(wanted.pod)) continue;
      const firstRun = Math.min(
        ...[...this.#lost].filter((each) => own?.get(each)?.pod.metadata.uid === uid),
      );
      own?.delete(run);
      const wasLost = this.#lost.delete(run);
      if (hasRun(runs, run, uid)) continue;
      if (wasLost && wanted) {
        beginRun(this.#admission, wanted, { run, ...(firstRun < run && { firstRun }) });
      } else {
        retireFound(
          this.#admission,
          { pod, reason: STOP_REASON.orphaned, origin: 'found in the runtime' },
          { run },
        );
      }
    }
  }
}

export function hasRun(runs: Runs, run: number, uid: string): boolean {
  return (
    !!runs.get(run) ||
    runs.all.some(({ record }) => record.pod.metadata.uid === uid && spansRun(record, run))
  );
}
