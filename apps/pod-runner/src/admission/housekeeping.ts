import { findPodLeaks, type PodLeak } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import { messageOf, retry, type Scope } from '@caulk/scope';
import { migrateMarks } from '../resources/directory.js';
import type { Holder } from '../resources/resource.js';
import { sweep } from '../resources/sweep.js';
import { SOURCE } from '../run/record.js';
import { type Listing, listPods } from '../runtime/listing.js';
import { hasRun } from './adoption.js';
import { findOrphans } from './orphans.js';
import type { Reconciler } from './reconciler.js';

const PERIOD_MS = 60_000;
/** While a source has not been read, or the runtime cannot be listed. */
const RETRY_MS = 5_000;

/** Decides everything again now and then, sweeps, and answers `caulk leaks`. */
export function startHousekeeping(
  reconciler: Reconciler,
  otherLeaks?: (scope: Scope) => Promise<PodLeak[]>,
): void {
  const { service, resources, onViewChange } = reconciler.context;
  service.bus.handle(service.scope, findPodLeaks, async (_request, scope) => ({
    leaks: [...(await findLeaks(scope, reconciler)), ...((await otherLeaks?.(scope)) ?? [])],
  }));
  service.scope.task('housekeeping', '', async (scope) => {
    let lastFailure = '';
    const onFailure = (error: unknown): void => {
      if (scope.aborted || messageOf(error) === lastFailure) return;
      lastFailure = messageOf(error);
      service.log.warn(`what a crash left stays for now: ${lastFailure}`);
    };
    const pace = { firstDelayMs: RETRY_MS, maxDelayMs: PERIOD_MS, onFailure };
    scope.task('migration', '', (task) => retry(task, pace, () => migrateMarks(service)));
    for (let waitMs = RETRY_MS; ;) {
      await scope.sleep(waitMs);
      reconciler.reconcileSoon();
      for (const { state } of reconciler.runs.all) state.wake();
      onViewChange();
      const listing = await listPods(scope, reconciler.context.runtime).catch(() => undefined);
      const isNeeded = listing && neededBy(reconciler, listing);
      waitMs = isNeeded ? PERIOD_MS : RETRY_MS;
      if (isNeeded) await sweep(scope, service, resources, isNeeded).catch(onFailure);
    }
  });
}

/** Tells whether anything may need what a UID holds. Undefined until every source has been read. */
function neededBy(
  reconciler: Reconciler,
  listing: Listing,
): ((uid: string) => boolean) | undefined {
  const known = (): Pod[] | undefined => reconciler.knownPods(SOURCE.manifests, SOURCE.api);
  return (
    known() &&
    ((uid) => listing.has(uid) || (known()?.some(({ metadata }) => metadata.uid === uid) ?? true))
  );
}

async function findLeaks(scope: Scope, reconciler: Reconciler): Promise<PodLeak[]> {
  const { service, resources, runtime } = reconciler.context;
  const holders = await resources.holders();
  // With the runtime away nothing is known to be a leak, and `caulk status` names that trouble.
  const listing = await listPods(scope, runtime).catch(() => undefined);
  const isNeeded = listing && neededBy(reconciler, listing);
  if (!isNeeded) return [];
  // A run that cannot be removed no longer explains what it has left.
  const stuck = reconciler.runs.all.filter(({ isStuck }) => isStuck).map(({ record }) => record);
  const { own } = findOrphans(
    listing,
    service.config.agentId,
    (run, uid) => hasRun(reconciler.runs, run, uid) && !stuck.some((each) => each.run === run),
  );
  const sandboxes = [...own.values()].flatMap(({ pod, sandboxIds }) =>
    sandboxIds.map((path): PodLeak => ({ kind: 'sandbox', uid: pod.metadata.uid, path })),
  );
  const left = holders.filter(
    ({ uid }) => !isNeeded(uid) || stuck.some(({ pod }) => pod.metadata.uid === uid),
  );
  // Agents with other runtimes may share the directory of logs.
  const isOurs = ({ kind, uid }: Holder): boolean =>
    kind !== 'logs' || left.some((each) => each.kind === 'directory' && each.uid === uid);
  return [...sandboxes, ...left.filter(isOurs)];
}
