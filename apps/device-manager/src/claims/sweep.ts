import { findUnfinishedPods } from '@caulk/contracts';
import { NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { type ClaimContext, mayRun } from './context.js';
import type { Unpreparer } from './unprepare.js';

const SWEEP_MS = 60_000;
const UNTIL_SOURCES = { firstDelayMs: 200, maxDelayMs: 5_000 };

/**
 * Releases the claims of pods that vanished with no word from pod-runner. It rests while nothing
 * is held, and what it returns ends that rest.
 */
export function sweepClaims(context: ClaimContext, unpreparer: Unpreparer): () => void {
  const { service, records, demands, runs } = context;
  const { bus, config } = service;
  const due = new Wakeup();

  const sweep = async ({ signal }: Scope): Promise<void> => {
    if (!runs.current) throw new Error('the runs are not known yet');
    const holders = [...records.values()].flatMap(({ pods, unpreparing }) =>
      unpreparing ? [] : [...pods.keys()],
    );
    for (const uid of demands.keys()) if (!mayRun(runs, uid)) demands.delete(uid);
    const podUids = [...new Set(holders)].filter((uid) => !mayRun(runs, uid));
    if (podUids.length === 0) return;
    // A pod has no run until its source has been read, and until it has been admitted.
    const wanted =
      config.kubeconfig === undefined
        ? []
        : (await bus.request(findUnfinishedPods, { podUids }, { signal })).podUids;
    for (const uid of podUids) {
      if (!wanted.includes(uid) && !mayRun(runs, uid)) await unpreparer.release(uid);
    }
  };

  service.scope.task('claim-sweep', '', async (task) => {
    for (;;) {
      if (records.size + demands.size === 0) await due.wait(task, NO_DEADLINE);
      else await retry(task, UNTIL_SOURCES, sweep);
      await task.sleep(SWEEP_MS);
    }
  });
  return due.notify;
}
