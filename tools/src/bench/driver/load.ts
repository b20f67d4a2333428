import { cpuMs, memoryBytes } from './proc.js';
import type { Trial } from './rig.js';
import { sum, timeMs } from './statistics.js';

/** V8 and Go both tidy their heaps for a while after a burst of work. */
export const SETTLE_MS = 30_000;

export function pssMb({ contender }: Trial): number {
  return sum(contender.processes().map((pid) => memoryBytes(pid, 'Pss'))) / 1e6;
}

/** How long `work` takes, and how much CPU the agent uses meanwhile. */
export async function costOf(
  { contender }: Trial,
  work: () => Promise<unknown>,
): Promise<{ elapsedMs: number; cpuMs: number }> {
  const pids = contender.processes();
  const before = sum(pids.map(cpuMs));
  const elapsedMs = await timeMs(work);
  return { elapsedMs, cpuMs: sum(pids.map(cpuMs)) - before };
}

export async function idleCpuMsPerSecond(trial: Trial, windowMs: number): Promise<number> {
  const cost = await costOf(trial, () => trial.scope.sleep(windowMs));
  return (1_000 * cost.cpuMs) / cost.elapsedMs;
}
