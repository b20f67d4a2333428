import { cpuMs, memoryBytes } from './proc.js';
import type { Trial } from './rig.js';
import { sum, timeMs } from './statistics.js';

export function pssMb({ contender }: Trial): number {
  return sum(contender.processes().map((pid) => memoryBytes(pid, 'Pss'))) / 1e6;
}

export async function idleCpuMsPerSecond(trial: Trial, windowMs: number): Promise<number> {
  const pids = trial.contender.processes();
  const before = sum(pids.map(cpuMs));
  const elapsedMs = await timeMs(() => trial.scope.sleep(windowMs));
  return (1_000 * (sum(pids.map(cpuMs)) - before)) / elapsedMs;
}
