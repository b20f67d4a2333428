import { sortedBy } from '@caulk/node';
import { allContainers, formatBytes, type Pod, priorityOf } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { amountOf, podRequest } from '../cri/resources.js';
import { isCritical } from '../pod/identity.js';
import { graceSecondsOf } from '../run/phase.js';
import { type Breach, isOnDisk, type Resource, type Threshold } from './thresholds.js';

export const HARD_GRACE_SECONDS = 1;
/** A pod that has less than this, or than a thousandth of the disk, has not filled it. */
const NEXT_TO_NONE = { 'ephemeral-storage': 2 ** 20, inodes: 100 };
/** How long a victim's clean-up is waited for. */
const CLEAN_UP_MS = 30_000;

export interface Candidate {
  pod: Pod;
  /** Of the resource that is short. Undefined if it could not be measured. */
  usage: number | undefined;
}

/** A pod that has been evicted, and has yet to give back all that it has. */
export interface Leaving {
  resource: string | undefined;
  isStopping: boolean;
  deadline: number;
}

/** The pods that may be evicted for this threshold, the first to go first. */
export function rank<C extends Candidate>(
  threshold: Threshold,
  capacity: number,
  all: readonly C[],
): C[] {
  const { resource } = threshold;
  const frees = ({ usage = 0 }: C): boolean =>
    resource === 'memory' ||
    resource === 'pids' ||
    usage >= Math.max(NEXT_TO_NONE[resource], capacity / 1000);
  return sortedBy(
    all.filter((each) => !isCritical(each.pod) && frees(each)),
    ({ pod, usage }) => {
      if (resource === 'pids') return [priorityOf(pod), -(usage ?? 0)];
      const excess = (usage ?? 0) - Number(podRequest(pod, resource));
      return [
        Number(usage !== undefined),
        Number(usage !== undefined && excess <= 0),
        priorityOf(pod),
        -excess,
      ];
    },
  );
}

/**
 * One pod at a time, as the last may have freed enough. A hard threshold does not wait for a long
 * grace period, and memory not for files to be deleted.
 */
export function mustWait(threshold: Threshold, leaving: readonly Leaving[], now: number): boolean {
  return leaving.some(({ resource, isStopping, deadline }) => {
    if (now > deadline + CLEAN_UP_MS) return false;
    if (threshold.graceMs === undefined && isStopping && deadline > now + HARD_GRACE_SECONDS * 1000)
      return false;
    return isStopping || isOnDisk(threshold) || resource === threshold.resource;
  });
}

export function graceSecondsFor(
  { graceMs }: Threshold,
  pod: Pod,
  config: Pick<Config, 'evictionMaxPodGracePeriod'>,
): number {
  const most = config.evictionMaxPodGracePeriod;
  if (graceMs === undefined) return HARD_GRACE_SECONDS;
  return Math.max(HARD_GRACE_SECONDS, Math.min(graceSecondsOf(pod), most < 0 ? Infinity : most));
}

function formatAmount(resource: Resource, amount: number): string {
  return resource === 'pids' || resource === 'inodes' ? String(amount) : formatBytes(amount);
}

/** The kubelet's words. `usage` is by the container's name. */
export function evictionMessage(
  { threshold: { resource }, limit, available }: Breach,
  pod: Pod,
  usage: ReadonlyMap<string, number>,
): string {
  const show = (amount: number): string => formatAmount(resource, amount);
  const above = allContainers(pod).flatMap(({ container }) => {
    const used = usage.get(container.name) ?? 0;
    if (resource === 'inodes' || used <= amountOf(container, 'requests', resource)) return [];
    const request = container.resources?.requests?.[resource] ?? '0';
    return `Container ${container.name} was using ${show(used)}, request is ${request}, has larger consumption of ${resource}. `;
  });
  return `The node was low on resource: ${resource}. Threshold quantity: ${show(limit)}, available: ${show(available)}. ${above.join('')}`;
}
