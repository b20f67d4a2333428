import type { PodView } from '@caulk/contracts';
import { type ContainerStatus, containerStatusesOf, readyCount } from '@caulk/pod-spec';
import { age, table } from '../../output/format.js';

export function nameOf({ pod: { metadata } }: PodView): string {
  return `${metadata.namespace}/${metadata.name}`;
}

export function renderPods(views: readonly PodView[], now: number): string[] {
  const rows = views.map((view) => {
    const { pod } = view;
    const startTime = pod.status?.startTime;
    return [
      pod.metadata.namespace,
      pod.metadata.name,
      readyCount(pod),
      statusOf(view),
      containerStatusesOf(pod).reduce((sum, each) => sum + each.restartCount, 0),
      startTime ? age(now - Date.parse(startTime)) : '-',
      detailOf(view, now),
    ];
  });
  return table(['NAMESPACE', 'NAME', 'READY', 'STATUS', 'RESTARTS', 'AGE', 'DETAIL'], rows);
}

/** One word, much as kubectl gives it. */
export function statusOf({ pod: { status = {} }, stopping, waiting }: PodView): string {
  if (stopping) return 'Terminating';
  if (status.phase === 'Succeeded') return 'Completed';
  const reason = waiting?.reason ?? status.reason ?? troubled(status)?.state?.waiting?.reason;
  if (reason) return reason;
  if (status.phase !== 'Pending') return status.phase ?? 'Unknown';
  return (
    status.containerStatuses?.find(({ state }) => state?.waiting)?.state?.waiting?.reason ??
    'Pending'
  );
}

/** Why the pod waits, or what its stop waits for. */
export function detailOf(
  { pod: { status = {} }, stopping, waiting }: PodView,
  now: number,
): string {
  if (stopping) {
    const what =
      stopping.waitingFor.length > 0 ? `; waits for ${stopping.waitingFor.join(', ')}` : '';
    return `${stopping.reason}: ${timeLeft(stopping.deadline, now)}${what}`;
  }
  const unready = status.conditions?.find(({ status, message }) => status === 'False' && message);
  const container = troubled(status)?.state?.waiting;
  return waiting?.message ?? status.message ?? container?.message ?? unready?.message ?? '';
}

export function timeLeft(deadline: number, now: number): string {
  if (deadline <= now) return `deadline passed ${age(now - deadline)} ago`;
  return `${age(Math.ceil((deadline - now) / 1000) * 1000)} left`;
}

function troubled(status: NonNullable<PodView['pod']['status']>): ContainerStatus | undefined {
  const { initContainerStatuses = [], containerStatuses = [] } = status;
  return [...initContainerStatuses, ...containerStatuses].find(
    ({ state }) => state?.waiting?.message,
  );
}
