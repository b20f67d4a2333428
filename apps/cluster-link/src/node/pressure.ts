import type { Pressure } from '@caulk/contracts';
import type { Condition } from './types.js';

const PRESSURES = [
  {
    type: 'MemoryPressure',
    absent: { reason: 'KubeletHasSufficientMemory', message: 'there is enough memory' },
    reason: 'KubeletHasInsufficientMemory',
  },
  {
    type: 'DiskPressure',
    absent: { reason: 'KubeletHasNoDiskPressure', message: 'there is enough disk space' },
    reason: 'KubeletHasDiskPressure',
  },
  {
    type: 'PIDPressure',
    absent: { reason: 'KubeletHasSufficientPID', message: 'there are enough process IDs' },
    reason: 'KubeletHasInsufficientPID',
  },
];

/** While pod-runner has not said, what the Node has stays. */
export function pressureConditions(
  pressures: readonly Pressure[] | undefined,
  held: readonly Condition[] = [],
): Condition[] {
  const holding = pressures ?? held.filter(({ status }) => status === 'True');
  return PRESSURES.map(({ type, absent, reason }) => {
    const found = holding.find((each) => each.type === type);
    if (!found) return { type, status: 'False', ...absent };
    return { type, status: 'True', reason, message: found.message ?? '' };
  });
}
