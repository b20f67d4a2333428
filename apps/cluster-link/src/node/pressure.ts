import { thresholdValue } from '@caulk/pod-spec';
import type { Levels } from './machine.js';
import type { Condition } from './types.js';

const PRESSURES = [
  {
    type: 'MemoryPressure',
    signals: /^memory\./,
    absent: { reason: 'KubeletHasSufficientMemory', message: 'there is enough memory' },
    reason: 'KubeletHasInsufficientMemory',
  },
  {
    type: 'DiskPressure',
    signals: /^(nodefs|imagefs)\./,
    absent: { reason: 'KubeletHasNoDiskPressure', message: 'there is enough disk space' },
    reason: 'KubeletHasDiskPressure',
  },
  {
    type: 'PIDPressure',
    signals: /^pid\./,
    absent: { reason: 'KubeletHasSufficientPID', message: 'there are enough process IDs' },
    reason: 'KubeletHasInsufficientPID',
  },
];

/** When each signal was last below its threshold. */
export type Breaches = Readonly<Record<string, number>>;

function thresholdOf(written: string | undefined, capacity: number): number {
  return Number(thresholdValue(written, BigInt(Math.floor(capacity))));
}

/** A breach is kept for `holdMs`, so that a level near its threshold does not flap. */
export function nextBreaches(
  before: Breaches,
  signals: Levels,
  thresholds: Record<string, string>,
  { now, holdMs }: { now: number; holdMs: number },
): Breaches {
  const kept = Object.entries(before).filter(([, at]) => now - at < holdMs);
  const found = Object.entries(signals)
    .filter(([name, level]) => level.available < thresholdOf(thresholds[name], level.capacity))
    .map(([name]): [string, number] => [name, now]);
  return Object.fromEntries([...kept, ...found]);
}

export function pressureConditions(
  breaches: Breaches,
  thresholds: Record<string, string>,
): Condition[] {
  return PRESSURES.map(({ type, signals, absent, reason }) => {
    const causes = Object.keys(breaches)
      .filter((name) => signals.test(name))
      .map((name) => `${name} fell below ${thresholds[name] ?? ''}`);
    if (causes.length === 0) return { type, status: 'False', ...absent };
    return { type, status: 'True', reason, message: causes.sort().join(', ') };
  });
}
