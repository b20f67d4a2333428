import { type Options, simulate } from './simulate.js';

const HOUR_MS = 3_600_000;
const SEEDS = [1, 2, 3];

const CASES: Record<string, Options> = {
  'a node with no pods': { roundMs: 0, idleMs: 12 * HOUR_MS },
  'an hour of churn': { roundMs: HOUR_MS, faults: [] },
  'an hour of churn and faults': { roundMs: HOUR_MS },
};

/** By the processor time that it takes, as other work on the machine would stretch the real time. */
export async function measureSpeed(): Promise<boolean> {
  Error.stackTraceLimit = 0;
  for (const [name, options] of Object.entries(CASES)) {
    for (const seed of SEEDS) {
      const before = process.cpuUsage();
      const { simulatedMs, steps, violation } = await simulate(seed, options);
      const { user, system } = process.cpuUsage(before);
      const usedMs = (user + system) / 1000;
      const speed = `${Math.round(simulatedMs / usedMs)} times real time`;
      console.log(
        `${name}, seed ${seed}: ${(usedMs / 1000).toFixed(1)} s, ${steps} steps, ${speed}`,
      );
      if (!violation) continue;
      console.log(`it breaks ${violation.invariant}: ${violation.message}`);
      return false;
    }
  }
  return true;
}
