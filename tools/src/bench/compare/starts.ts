import { tempDir } from '../../lab/temp-dir.js';
import { addedCpuMs, restingCpuMsPerSecond } from '../driver/load.js';
import type { PodPlan } from '../driver/pods.js';
import { numbered, removePods, runPods, type Trial, untilCleanedUp } from '../driver/rig.js';
import { repeat, timeMs } from '../driver/statistics.js';
import type { Samples } from './figures.js';
import { pause } from './pause.js';

const TEN = 10;
/** An agent still works on a pod after the runtime has done: the kubelet for two of its polls. */
const AFTERMATH_MS = 2_000;

function timeStarts(
  trial: Trial,
  times: number,
  count: number,
  plan: Omit<PodPlan, 'name'> = {},
): Promise<number[]> {
  return repeat(times, async (index) => {
    await pause(trial.scope, index);
    // A name that was just used would wait for its predecessor, which `edit` measures.
    const names = numbered(`${plan.hostPath ? 'volume' : 'bare'}-${count}-${index}`, count);
    const ms = await timeMs(() => runPods(trial, names, plan));
    await removePods(trial, names);
    return ms;
  });
}

export async function start(trial: Trial): Promise<Samples> {
  return { start: await timeStarts(trial, 13, 1) };
}

/** Apart from the others, as the kubelet mounts volumes in a loop that it polls. */
export async function volume(trial: Trial): Promise<Samples> {
  const plan = { hostPath: tempDir(trial.scope) };
  return {
    startVolume: await timeStarts(trial, 9, 1, plan),
    startTenVolumes: await timeStarts(trial, 3, TEN, plan),
  };
}

async function removeAndCleanUp(trial: Trial, names: string[]): Promise<void> {
  await removePods(trial, names);
  await untilCleanedUp(trial);
  await trial.scope.sleep(AFTERMATH_MS);
}

/** The time for ten starts, and the agent's CPU for each start and stop among them. */
export async function ten(trial: Trial): Promise<Samples> {
  const { scope, contender } = trial;
  if (contender.processes().length === 0) return { startTen: await timeStarts(trial, 5, TEN) };

  const resting = numbered('resting', TEN);
  await runPods(trial, resting);
  await scope.sleep(AFTERMATH_MS);
  const withPods = await restingCpuMsPerSecond(trial);
  await removeAndCleanUp(trial, resting);
  const withNone = await restingCpuMsPerSecond(trial);

  const samples = { startTen: [] as number[], startCpu: [] as number[], stopCpu: [] as number[] };
  await repeat(5, async (index) => {
    await pause(scope, index);
    const names = numbered(`ten-${index}`, TEN);
    const starts = await addedCpuMs(trial, withPods, async () => {
      samples.startTen.push(await timeMs(() => runPods(trial, names)));
      await scope.sleep(AFTERMATH_MS);
    });
    const stops = await addedCpuMs(trial, withNone, () => removeAndCleanUp(trial, names));
    samples.startCpu.push(starts / TEN);
    samples.stopCpu.push(stops / TEN);
  });
  return samples;
}
