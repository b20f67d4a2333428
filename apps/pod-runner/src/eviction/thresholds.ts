import type { Pressure } from '@caulk/contracts';
import type { EvictionSignals } from '@caulk/node';
import { thresholdValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';

export type Resource = 'memory' | 'pids' | 'ephemeral-storage' | 'inodes';

export interface Threshold {
  signal: string;
  resource: Resource;
  /** A quantity or a percentage. So is `reclaim`. */
  below: string;
  reclaim: string | undefined;
  /** Absent for a hard one. */
  graceMs: number | undefined;
}

/** A threshold that is met. Times are on the monotonic clock. */
export interface Breach {
  threshold: Threshold;
  since: number;
  limit: number;
  available: number;
  capacity: number;
}

/** In the order in which they are dealt with. */
const RESOURCES = new Map<string, Resource>([
  ['memory.available', 'memory'],
  ['allocatableMemory.available', 'memory'],
  ['pid.available', 'pids'],
  ['nodefs.available', 'ephemeral-storage'],
  ['nodefs.inodesFree', 'inodes'],
  ['imagefs.available', 'ephemeral-storage'],
  ['imagefs.inodesFree', 'inodes'],
]);

export function isOnDisk({ resource }: Threshold): boolean {
  return resource === 'ephemeral-storage' || resource === 'inodes';
}

export function pressureOf({ resource }: Threshold): Pressure['type'] {
  if (resource === 'memory') return 'MemoryPressure';
  return resource === 'pids' ? 'PIDPressure' : 'DiskPressure';
}

/** Those that are on, with each signal's hard one first. */
export function thresholdsOf(config: Config): Threshold[] {
  const guardsPods = config.cgroupsPerQos && config.enforceNodeAllocatable.includes('pods');
  return [...RESOURCES].flatMap(([signal, resource]) => {
    const isAllocatable = signal.startsWith('allocatable');
    if (isAllocatable && !guardsPods) return [];
    const hardOf = <T>(settings: Record<string, T>): T | undefined =>
      settings[signal] ?? (isAllocatable ? settings['memory.available'] : undefined);
    const reclaim = hardOf(config.evictionMinimumReclaim);
    return [
      { below: hardOf(config.evictionHard), graceMs: undefined },
      { below: config.evictionSoft[signal], graceMs: config.evictionSoftGracePeriod[signal] },
    ].flatMap(({ below, graceMs }) =>
      below === undefined || /^(0|100)(\.0+)?%$/.test(below)
        ? []
        : { signal, resource, below, reclaim, graceMs },
    );
  });
}

export function amountOf(quantity: string | undefined, capacity: number): number {
  return Number(thresholdValue(quantity, BigInt(Math.floor(capacity))));
}

/** One that is met stays so until the minimum reclaim has been freed as well. */
export function nextBreaches(
  before: readonly Breach[],
  thresholds: readonly Threshold[],
  signals: EvictionSignals,
  now: number,
): Breach[] {
  return thresholds.flatMap((threshold) => {
    const reading = signals[threshold.signal];
    if (!reading) return [];
    const earlier = before.find((each) => each.threshold === threshold);
    const limit = amountOf(threshold.below, reading.capacity);
    const reclaim = earlier ? amountOf(threshold.reclaim, reading.capacity) : 0;
    return reading.available < limit + reclaim
      ? { threshold, since: earlier?.since ?? now, limit, ...reading }
      : [];
  });
}

/** Those that call for an eviction now, the hard ones first. */
export function dueAmong(breaches: readonly Breach[], now: number): Breach[] {
  const isSoft = ({ threshold }: Breach): number => Number(threshold.graceMs !== undefined);
  return breaches
    .filter(({ threshold, since }) => now - since >= (threshold.graceMs ?? 0))
    .sort((a, b) => isSoft(a) - isSoft(b));
}
