import { plainSpec } from './pod-specs.js';
import { type Options, simulate } from './simulate.js';

const HOUR_MS = 3_600_000;
const SEED = 1;

/** The first also pays for compiling the code. */
const CASES: Record<string, Options> = {
  'an hour of churn and faults': { roundMs: HOUR_MS },
  'an hour of churn': { roundMs: HOUR_MS, faults: [] },
  'six idle hours with a pod': {
    script({ manifests, scope }) {
      manifests.write(plainSpec('idle'));
      return scope.sleep(6 * HOUR_MS);
    },
  },
  'six idle hours with no pod': { script: ({ scope }) => scope.sleep(6 * HOUR_MS) },
};

/** By the processor time that it takes, as other work on the machine would stretch the real time. */
export async function measureSpeed(): Promise<boolean> {
  Error.stackTraceLimit = 0;
  for (const [name, options] of Object.entries(CASES)) {
    const before = process.cpuUsage();
    const { simulatedMs, steps, violation } = await simulate(SEED, options);
    const { user, system } = process.cpuUsage(before);
    const usedMs = (user + system) / 1000;
    const speed = `${Math.round(simulatedMs / usedMs)} times real time`;
    console.log(`${name}: ${(usedMs / 1000).toFixed(1)} s, ${steps} steps, ${speed}`);
    if (!violation) continue;
    console.log(`it breaks ${violation.invariant}: ${violation.message}`);
    return false;
  }
  return true;
}
