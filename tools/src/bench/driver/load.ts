import { memoryBytes, totalCpuMs } from './proc.js';
import type { Trial } from './rig.js';
import { median, repeat, sum, timeMs } from './statistics.js';

/** V8 and Go both tidy their heaps for a while after a burst of work. */
export const SETTLE_MS = 30_000;

export function pssMb({ contender }: Trial): number {
  return sum(contender.processes().map((pid) => memoryBytes(pid, 'Pss'))) / 1e6;
}

/** How long `work` takes, and how much CPU the agent and its children use meanwhile. */
export async function costOf(
  { contender }: Trial,
  work: () => Promise<unknown>,
): Promise<{ elapsedMs: number; cpuMs: number }> {
  const before = totalCpuMs(contender.processes());
  const elapsedMs = await timeMs(work);
  return { elapsedMs, cpuMs: totalCpuMs(contender.processes()) - before };
}

export async function idleCpuMsPerSecond(trial: Trial, windowMs: number): Promise<number> {
  const cost = await costOf(trial, () => trial.scope.sleep(windowMs));
  return (1_000 * cost.cpuMs) / cost.elapsedMs;
}

/** A median, so that the tidying after the last burst of work is not taken for the rate. */
export async function restingCpuMsPerSecond(trial: Trial): Promise<number> {
  if (trial.contender.processes().length === 0) return 0;
  return median(await repeat(3, () => idleCpuMsPerSecond(trial, 2_000)));
}

/** The CPU that `work` adds, or an agent that idles dearly would be charged for the wait. */
export async function addedCpuMs(
  trial: Trial,
  restingMsPerSecond: number,
  work: () => Promise<unknown>,
): Promise<number> {
  const { elapsedMs, cpuMs } = await costOf(trial, work);
  return cpuMs - (restingMsPerSecond * elapsedMs) / 1_000;
}
