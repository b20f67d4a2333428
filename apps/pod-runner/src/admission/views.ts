import { podsSnapshot, type PodView, runsSnapshot } from '@caulk/contracts';
import { isPinning } from '@caulk/node';
import { deviceLimits } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';
import { pinRequestOf } from '../cri/pinning.js';
import { identityOf } from '../pod/identity.js';
import type { RunContext } from '../run/context.js';
import { finishedInits, membersOf } from '../run/members.js';
import { isFinished } from '../run/phase.js';
import { podStatus } from '../run/pod-status.js';
import { podViewOf } from '../run/pod-view.js';
import { newRecord, SOURCE } from '../run/record.js';
import type { Reconciler, Waiter } from './reconciler.js';
import { keyOf } from './wanted.js';

/** Lets the changes of one start or stop share a read. */
const HINT_DELAY_MS = 50;

/** Shares the pods and the unfinished runs. A run's key is its number. */
export function shareViews(
  { scope, bus, config }: Service,
  get: () => Reconciler,
): Pick<RunContext, 'onViewChange' | 'onRunChange'> {
  const pods = bus.shareKeyed(
    scope,
    podsSnapshot,
    {
      // With nothing to show, manifests that have not been read must not look like none.
      rest() {
        const { runs, sources, draining, halts } = get();
        if (runs.all.length === 0 && !sources.ready.has(SOURCE.manifests)) return undefined;
        return {
          ...(!sources.ready.has(SOURCE.manifests) && { readingManifests: true }),
          ...(draining && { draining }),
          ...(halts.has('shutdown') && { shuttingDown: true }),
        };
      },
      keys: () => podKeys(get()),
      entry: (key) => podView(get(), key),
    },
    { hintDelayMs: () => HINT_DELAY_MS },
  );
  const runs = bus.shareKeyed(scope, runsSnapshot, {
    // Not before it is known what the runtime has, since that decides whose devices stay.
    rest() {
      const { adoption, runs, context } = get();
      const { orphans } = adoption;
      // An adopted pod's sandbox keeps another agent's labels, but its devices pass to its run.
      const sourced = runs.records.filter(({ source }) => source !== SOURCE.runtime);
      const own = new Set(sourced.map(({ pod }) => pod.metadata.uid));
      return (
        orphans && {
          highest: context.store.highest,
          foreignPodUids: orphans.foreignUids.filter((uid) => !own.has(uid)),
        }
      );
    },
    keys: () =>
      [
        ...get().runs.records.map(({ run }) => run),
        ...(get().adoption.orphans?.own.keys() ?? []),
      ].map(String),
    entry(key) {
      const run = Number(key);
      const record = get().runs.get(run)?.record;
      const orphan = get().adoption.orphans?.own.get(run);
      if (!record) return orphan && { run, pod: identityOf(orphan.pod), containers: [] };
      if (isFinished(record.phase)) return undefined;
      const isKnown = record.source !== SOURCE.runtime;
      const finished = finishedInits(record);
      const containers = membersOf(record).flatMap(
        ({ kind, container, slot: { name, devices } }) => {
          if (kind === 'ephemeral') return [];
          const resources = isKnown ? Object.keys(deviceLimits(container)) : undefined;
          const pin = finished.includes(name)
            ? undefined
            : pinRequestOf(config, record.pod, container);
          return { name, kind, devices, resources, pin };
        },
      );
      const isUp = isPinning(config) ? record.sandbox?.up : undefined;
      const claims =
        record.sandbox &&
        record.pod.spec.resourceClaims?.flatMap(({ resourceClaimName }) => resourceClaimName ?? []);
      return { run, pod: identityOf(record.pod), containers, isUp, claims };
    },
  });
  return {
    onViewChange: (run) => pods.changed(run?.toString()),
    onRunChange: (run) => runs.changed(run?.toString()),
  };
}

export function podViews(reconciler: Reconciler): PodView[] {
  return podKeys(reconciler).flatMap((key) => podView(reconciler, key) ?? []);
}

function podKeys({ runs, waiters }: Reconciler): string[] {
  return [...runs.all.map(({ record }) => String(record.run)), ...waiters.keys()];
}

/** A drained pod whose next run has to wait is listed once, as waiting. */
function podView(reconciler: Reconciler, key: string): PodView | undefined {
  const { runs, waiters, context } = reconciler;
  const [run, waiter] = [runs.get(Number(key)), waiters.get(key)];
  if (run?.record.phase.is === 'suspended' && waiters.has(keyOf(run.record))) return undefined;
  if (!run) return waiter && waiterView(waiter, context);
  const view = podViewOf(run.state);
  return reconciler.isUnprobed(run.record.run) ? { ...view, unprobed: true } : view;
}

function waiterView({ wanted, since, reason, message }: Waiter, context: RunContext): PodView {
  const status = podStatus(newRecord(0, wanted, since), {
    podWait: { reason, message },
    waits: new Map(),
    hooking: undefined,
    nodeIPs: context.node.nodeIPs,
    longestBackoffMs: 0,
    deviceHealth: context.deviceHealth,
  });
  return { pod: { ...wanted.pod, status }, origin: wanted.origin, waiting: { reason, message } };
}
