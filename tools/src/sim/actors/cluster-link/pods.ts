import {
  checkPodFit,
  findUnfinishedPods,
  podsSnapshot,
  type ScheduledPod,
  scheduledPodsSnapshot,
} from '@caulk/contracts';
import {
  containerStatusesOf,
  hasFinished,
  type Pod,
  readScheduledPod,
  runtimeIdOf,
} from '@caulk/pod-spec';
import type { Link } from './link.js';

function scheduledFrom(given: Pod): ScheduledPod {
  const { pod, unsupported } = readScheduledPod(given);
  const { phase = '', resourceClaimStatuses = [] } = given.status ?? {};
  const status = { conditions: [], resourceClaimStatuses, ...(hasFinished(given) && { phase }) };
  return { pod: { ...pod, status }, unsupported };
}

/** Gives pod-runner the API server's pods, and the API server their status. */
export function linkPods({ scope, bus, cluster, answer, keep, podWith }: Link): void {
  let listed: Map<string, { stamp: string; entry: ScheduledPod }> | undefined;
  const shared = bus.shareKeyed(scope, scheduledPodsSnapshot, {
    rest: () => listed && {},
    keys: () => listed?.keys() ?? [],
    entry: (uid) => listed?.get(uid)?.entry,
  });
  keep('pod-watch', () => {
    const before = listed;
    listed = new Map();
    for (const [uid, { pod }] of cluster.pods) {
      const stamp = [
        pod.metadata.deletionTimestamp,
        pod.metadata.generation,
        hasFinished(pod),
      ].join();
      const known = before?.get(uid);
      listed.set(uid, known?.stamp === stamp ? known : { stamp, entry: scheduledFrom(pod) });
    }
    if (!before) shared.changed();
    for (const uid of new Set([...(before?.keys() ?? []), ...listed.keys()]))
      if (before?.get(uid) !== listed.get(uid)) shared.changed(uid);
  });

  const reportSoon = keep('pod-report', () => {
    for (const { pod, stopping } of views.current?.pods ?? [])
      cluster.report(pod.metadata.uid, pod.status ?? {}, hasFinished(pod) && !stopping);
  });
  const views = bus.follow(scope, podsSnapshot, reportSoon);

  answer(checkPodFit, ({ podUid }) => ({
    pluginlessResources: {},
    resourcesInForce: Object.fromEntries(
      containerStatusesOf(podWith(podUid).pod).map(({ name, resources = {} }) => [name, resources]),
    ),
    startedContainers: containerStatusesOf(podWith(podUid).pod).flatMap(
      ({ containerID, started, ready }) =>
        started ? { id: runtimeIdOf(containerID) ?? '', ready } : [],
    ),
  }));
  answer(findUnfinishedPods, ({ podUids }) => ({
    podUids: podUids.filter((uid) =>
      cluster.unfinished.some(({ pod }) => pod.metadata.uid === uid),
    ),
  }));
}
