import { CRITICAL_PRIORITY } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';

/** The pods from this priority up to the next group's. The first also has all below it. */
export interface ShutdownGroup {
  priority: number;
  graceMs: number;
}

/** From the lowest priority up. Empty if the node is not to delay a shutdown. */
export function shutdownGroups(config: Config): ShutdownGroup[] {
  const { shutdownGracePeriodMs: totalMs, shutdownGracePeriodCriticalPodsMs: criticalMs } = config;
  if (config.featureGates.GracefulNodeShutdown === false) return [];
  const groups =
    totalMs > 0
      ? [
          { priority: 0, graceMs: totalMs - criticalMs },
          { priority: CRITICAL_PRIORITY, graceMs: criticalMs },
        ]
      : config.shutdownGracePeriodByPodPriority.map(({ priority, shutdownGracePeriodSeconds }) => ({
          priority,
          graceMs: shutdownGracePeriodSeconds * 1000,
        }));
  return totalMsOf(groups) > 0 ? groups.sort((a, b) => a.priority - b.priority) : [];
}

export function totalMsOf(groups: readonly ShutdownGroup[]): number {
  return groups.reduce((sum, { graceMs }) => sum + graceMs, 0);
}

/** Each group gives up the same share of its time. */
export function fittedInto(groups: readonly ShutdownGroup[], allowedMs: number): ShutdownGroup[] {
  const share = Math.min(1, allowedMs / totalMsOf(groups));
  return groups.map(({ priority, graceMs }) => ({
    priority,
    graceMs: Math.floor(graceMs * share),
  }));
}

export function groupOf(
  groups: readonly ShutdownGroup[],
  priority: number,
): ShutdownGroup | undefined {
  return groups.findLast((group) => group.priority <= priority) ?? groups[0];
}
