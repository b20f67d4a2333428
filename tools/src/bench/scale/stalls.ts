import { join } from 'node:path';
import { spawnOwned } from '../../lab/process.js';
import { numbered, removePods, runPods, type Trial, untilReachable } from '../driver/rig.js';
import { repeat, timeMs } from '../driver/statistics.js';

const STOPS = 8;
const EXECS = 60;

export interface Latencies {
  exec: number[];
  termination: number[];
}

async function latencies(trial: Trial, victims: string[]): Promise<Latencies> {
  return {
    exec: await repeat(EXECS, () => timeMs(() => trial.contender.exec('shell', ['true']))),
    termination: await repeat(STOPS, (index) =>
      timeMs(() => removePods(trial, victims.slice(index, index + 1))),
    ),
  };
}

/** How long an exec and a termination take on a quiet node, and under updates of 100,000 devices. */
export async function measureStalls(trial: Trial): Promise<Record<'quiet' | 'busy', Latencies>> {
  const victims = numbered('victim', 2 * STOPS);
  await runPods(trial, ['shell', ...victims]);
  await untilReachable(trial, 'shell');
  const quiet = await latencies(trial, victims.slice(0, STOPS));
  // In a process of its own, as building such a list would stall the driver's clock.
  const script = join(import.meta.dirname, 'restless-plugin.ts');
  const plugin = spawnOwned(trial.scope, process.execPath, [...process.execArgv, script]);
  await plugin.waitForOutput('registered');
  return { quiet, busy: await latencies(trial, victims.slice(STOPS)) };
}
