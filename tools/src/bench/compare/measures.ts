import { tempDir } from '../../lab/temp-dir.js';
import { idleCpuMsPerSecond, pssMb, SETTLE_MS } from '../driver/load.js';
import {
  numbered,
  removePods,
  runPods,
  startPlugin,
  type Trial,
  untilReachable,
} from '../driver/rig.js';
import { repeat, timeMs } from '../driver/statistics.js';

/** What each figure is, and its target as Caulk ÷ kubelet. */
export const FIGURES = {
  register: { title: 'socket appears → plugin told', unit: 'ms', atMost: 0.1 },
  start: { title: 'manifest saved → process runs', unit: 'ms', atMost: 0.7 },
  startVolume: { title: 'the same, with a hostPath volume', unit: 'ms', atMost: 0.7 },
  startTen: { title: 'ten manifests → all run', unit: 'ms', atMost: 0.8 },
  startTenVolumes: { title: 'the same, with hostPath volumes', unit: 'ms', atMost: 0.8 },
  startCsi: { title: 'pod with a CSI volume created → process runs', unit: 'ms', atMost: 1 },
  edit: { title: 'manifest edited → successor runs', unit: 'ms', atMost: 0.1 },
  exec: { title: 'exec of `true`', unit: 'ms', atMost: 1 },
  output: { title: 'exec output', unit: 'MB/s', atLeast: 1 },
  idleCpu: { title: 'idle CPU, 10 pods', unit: 'ms/s', atMost: 0.5 },
  idleMemory: { title: 'idle memory (PSS), 10 pods', unit: 'MB', atMost: 1.25 },
  usedMemory: { title: 'memory (PSS) after all of the above', unit: 'MB' },
} satisfies Record<string, Figure>;

export interface Figure {
  title: string;
  unit: string;
  atMost?: number;
  atLeast?: number;
}

export type Samples = Partial<Record<keyof typeof FIGURES, number[]>>;

const TEN = numbered('pod', 10);
const IDLE_WINDOW_MS = 20_000;
const OUTPUT_MIB = 256;

/** Spreads the samples over a second, so that none keeps in step with an agent's own clock. */
export function pause({ scope }: Pick<Trial, 'scope'>, index: number): Promise<void> {
  return scope.sleep(300 + 1_000 * ((index * 0.618) % 1));
}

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
    await pause(trial, index);
    await using scope = trial.scope.child('plugin');
    const resourceName = `example.com/widget-${index}`;
    const plugin = await startPlugin(scope, { resourceName, devices: ['a'], route: 'watcher' });
    return await timeMs(() => plugin.ready());
  });
  return { register: samples };
}

/** Without a volume and with one, as the kubelet mounts volumes in a loop that it polls. */
async function starts(
  trial: Trial,
  times: number,
  count: number,
): Promise<[bare: number[], withVolume: number[]]> {
  const hostPath = tempDir(trial.scope);
  const once = async (index: number, kind: 'bare' | 'volume'): Promise<number> => {
    await pause(trial, index);
    // A name that was just used would wait for its predecessor, which `edit` measures.
    const names = numbered(`${kind}-${count}-${index}`, count);
    const ms = await timeMs(() => runPods(trial, names, kind === 'bare' ? {} : { hostPath }));
    await removePods(trial, names);
    return ms;
  };
  return [
    await repeat(times, (index) => once(index, 'bare')),
    await repeat(times, (index) => once(index, 'volume')),
  ];
}

async function edit(trial: Trial): Promise<Samples> {
  await runPods(trial, ['edited']);
  const samples = await repeat(5, async (index) => {
    await pause(trial, index);
    return timeMs(() => runPods(trial, ['edited']));
  });
  await removePods(trial, ['edited']);
  return { edit: samples };
}

async function exec(trial: Trial): Promise<Samples> {
  const run = (...command: string[]): Promise<number> => trial.contender.exec('shell', command);
  await runPods(trial, ['shell']);
  await untilReachable(trial, 'shell');
  await trial.scope.sleep(2_000);
  const latencies = await repeat(100, () => timeMs(() => run('true')));
  const rates = await repeat(7, async () => {
    let bytes = 0;
    const ms = await timeMs(async () => {
      bytes = await run('sh', '-c', `dd if=/dev/zero bs=1M count=${OUTPUT_MIB} 2>/dev/null`);
    });
    if (bytes !== OUTPUT_MIB * 2 ** 20) throw new Error(`exec gave ${bytes} bytes`);
    return bytes / ms / 1_000;
  });
  await removePods(trial, ['shell']);
  return { exec: latencies, output: rates };
}

/** In the order of a run. Idle comes first, so that it shows a node that was just started. */
export const MEASURES = {
  idle,
  register,
  start: async (trial) => {
    const [start, startVolume] = await starts(trial, 15, 1);
    return { start, startVolume };
  },
  ten: async (trial) => {
    const [startTen, startTenVolumes] = await starts(trial, 5, 10);
    return { startTen, startTenVolumes };
  },
  edit,
  exec,
  used: async (trial) => {
    await trial.scope.sleep(SETTLE_MS);
    return { usedMemory: [pssMb(trial)] };
  },
} satisfies Record<string, (trial: Trial) => Promise<Samples>>;

export type MeasureName = keyof typeof MEASURES;

/** These have no meaning for the bare runtime. */
export const AGENTS_ONLY: readonly MeasureName[] = ['idle', 'register', 'used'];
