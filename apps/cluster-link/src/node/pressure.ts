import type { Pressure } from '@caulk/contracts';
import type { Condition } from './types.js';

/** In the kubelet's words, so that a swap changes nothing on a healthy Node. */
const PRESSURES = [
  {
    type: 'MemoryPressure',
    absent: {
      reason: 'KubeletHasSufficientMemory',
      message: 'kubelet has sufficient memory available',
    },
    reason: 'KubeletHasInsufficientMemory',
  },
  {
    type: 'DiskPressure',
    absent: { reason: 'KubeletHasNoDiskPressure', message: 'kubelet has no disk pressure' },
    reason: 'KubeletHasDiskPressure',
  },
  {
    type: 'PIDPressure',
    absent: { reason: 'KubeletHasSufficientPID', message: 'kubelet has sufficient PID available' },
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
