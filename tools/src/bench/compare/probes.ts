import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { getPage } from '../driver/clients.js';
import { idleCpuMsPerSecond } from '../driver/load.js';
import { numbered, POD_LOGS_DIR, runPods, type Trial } from '../driver/rig.js';
import { repeat, sum } from '../driver/statistics.js';
import type { Samples } from './figures.js';

const PODS = 110;
const SETTLE_MS = 10_000;
const WINDOW_MS = 10_000;
const RATE_TOLERANCE = 0.05;

/** The server logs a line for each answer. */
const PROBED = {
  background: 'httpd -f -v -p 8080 -h /etc &',
  readinessProbe: { httpGet: { port: 8080, path: '/group' }, periodSeconds: 1 },
};

export interface ProbeCounts {
  seconds: number;
  /** By the pods' own logs. */
  answered: number;
  /** By the agent's metrics. */
  succeeded: number;
}

async function countProbes({ scope }: Trial): Promise<ProbeCounts> {
  const metrics = await getPage(scope, '/metrics/probes');
  const successes = metrics.matchAll(/^prober_probe_total\{.*result="successful".*\} (\S+)$/gm);
  const logs = readdirSync(POD_LOGS_DIR)
    .filter((name) => name.startsWith('default_probed-'))
    .map((name) => readFileSync(join(POD_LOGS_DIR, name, 'main/0.log'), 'utf8'));
  return {
    seconds: performance.now() / 1_000,
    answered: sum(logs.map((log) => log.split('response:200').length - 1)),
    succeeded: sum([...successes].map(([, count]) => Number(count))),
  };
}

/** An agent that probed less often, or in vain, would look cheaper than it is. */
export function requireProbeRate(before: ProbeCounts, after: ProbeCounts, pods: number): void {
  for (const kind of ['answered', 'succeeded'] as const) {
    const rate = (after[kind] - before[kind]) / (after.seconds - before.seconds);
    if (Math.abs(rate / pods - 1) <= RATE_TOLERANCE) continue;
    throw new Error(`${kind}: ${rate.toFixed(1)} probes a second, where ${pods} are due`);
  }
}

/** It leaves its pods to `clearNode`, so it comes last. */
export async function probes(trial: Trial): Promise<Samples> {
  await runPods(trial, numbered('probed', PODS), PROBED);
  await trial.scope.sleep(SETTLE_MS);
  const before = await countProbes(trial);
  const probesCpu = await repeat(3, () => idleCpuMsPerSecond(trial, WINDOW_MS));
  requireProbeRate(before, await countProbes(trial), PODS);
  return { probesCpu };
}
