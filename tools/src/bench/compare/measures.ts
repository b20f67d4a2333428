import {
  addedCpuMs,
  idleCpuMsPerSecond,
  pssMb,
  restingCpuMsPerSecond,
  SETTLE_MS,
} from '../driver/load.js';
import {
  numbered,
  removePods,
  runPods,
  startPlugin,
  type Trial,
  untilReachable,
} from '../driver/rig.js';
import { repeat, timeMs } from '../driver/statistics.js';
import type { Samples } from './figures.js';
import { pause } from './pause.js';
import { probes } from './probes.js';
import { start, ten, volume } from './starts.js';

const TEN = numbered('pod', 10);
/** The kubelet's dearest chores come round every 10 s. */
const IDLE_WINDOW_MS = 20_000;
const EXECS_EACH = 20;
const OUTPUT_MIB = 256;

async function idle(trial: Trial): Promise<Samples> {
  await runPods(trial, TEN);
  await trial.scope.sleep(SETTLE_MS);
  const windows = await repeat(3, async () => ({
    cpu: await idleCpuMsPerSecond(trial, IDLE_WINDOW_MS),
    memory: pssMb(trial),
  }));
  await removePods(trial, TEN);
  return {
    idleCpu: windows.map(({ cpu }) => cpu),
    idleMemory: windows.map(({ memory }) => memory),
  };
}

async function register(trial: Trial): Promise<Samples> {
  const samples = await repeat(15, async (index) => {
    await pause(trial.scope, index);
    await using scope = trial.scope.child('plugin');
    const resourceName = `example.com/widget-${index}`;
    const plugin = await startPlugin(scope, { resourceName, devices: ['a'], route: 'watcher' });
    return await timeMs(() => plugin.ready());
  });
  return { register: samples };
}

async function edit(trial: Trial): Promise<Samples> {
  await runPods(trial, ['edited']);
  const samples = await repeat(3, async (index) => {
    await pause(trial.scope, index);
    return timeMs(() => runPods(trial, ['edited']));
  });
  await removePods(trial, ['edited']);
  return { edit: samples };
}

async function exec(trial: Trial): Promise<Samples> {
  const run = (...command: string[]): Promise<number> => trial.contender.exec('shell', command);
  await runPods(trial, ['shell']);
  await untilReachable(trial, 'shell');
  const resting = await restingCpuMsPerSecond(trial);
  const latencies: number[] = [];
  const execCpu = await repeat(5, async () => {
    const cpuMs = await addedCpuMs(trial, resting, async () => {
      latencies.push(...(await repeat(EXECS_EACH, () => timeMs(() => run('true')))));
    });
    return cpuMs / EXECS_EACH;
  });
  const rates = await repeat(5, async () => {
    let bytes = 0;
    const ms = await timeMs(async () => {
      bytes = await run('sh', '-c', `dd if=/dev/zero bs=1M count=${OUTPUT_MIB} 2>/dev/null`);
    });
    if (bytes !== OUTPUT_MIB * 2 ** 20) throw new Error(`exec gave ${bytes} bytes`);
    return bytes / ms / 1_000;
  });
  await removePods(trial, ['shell']);
  const hasAgent = trial.contender.processes().length > 0;
  return { exec: latencies, output: rates, ...(hasAgent && { execCpu }) };
}

/** In the order of a run. Idle comes first, so that it shows a node that was just started. */
export const MEASURES = {
  idle,
  register,
  start,
  ten,
  volume,
  edit,
  exec,
  used: async (trial) => {
    await trial.scope.sleep(SETTLE_MS / 2);
    return { usedMemory: [pssMb(trial)] };
  },
  probes,
} satisfies Record<string, (trial: Trial) => Promise<Samples>>;

export type MeasureName = keyof typeof MEASURES;

/** These have no meaning for the bare runtime. */
export const AGENTS_ONLY: readonly MeasureName[] = ['idle', 'register', 'used', 'probes'];
