import type { Breaches } from '@caulk/node';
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
