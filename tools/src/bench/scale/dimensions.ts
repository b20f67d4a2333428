import { resourcesSnapshot, streamsSnapshot } from '@caulk/contracts';
import { bareRuntime } from '../driver/floor.js';
import { joinAgentBus } from '../driver/agent-bus.js';
import { LISTENER, openStream, STREAM_KINDS } from '../driver/clients.js';
import { untilItWorks } from '../driver/contender.js';
import { inTurns } from '../driver/in-turns.js';
import { costOf, idleCpuMsPerSecond, SETTLE_MS } from '../driver/load.js';
import {
  numbered,
  removePods,
  runPods,
  startPlugin,
  type Trial,
  untilReachable,
} from '../driver/rig.js';
import { median, repeat, timeMs } from '../driver/statistics.js';

const STREAMS_AT_ONCE = 8;
const IDLE_MS = 20_000;
const RESOURCE = 'example.com/widget';

/** Figures by title, each of which should grow no faster than the size. */
export type Costs = Record<string, number>;

export interface Dimension {
  usualSize: number;
  /** `weigh` gives what the agent holds at that moment. */
  measure: (trial: Trial, size: number, weigh: () => Promise<Costs>) => Promise<Costs>;
}

/** Returns a wait for the agent to count that many healthy devices, over all resources. */
async function healthyCounter({ scope }: Trial): Promise<(expected: number) => Promise<void>> {
  const bus = await joinAgentBus(scope);
  const counts = async (expected: number): Promise<void> => {
    const { resources } = await bus.fetch(resourcesSnapshot);
    const healthy = resources.reduce((total, { allocatable }) => total + allocatable, 0);
    if (healthy !== expected) throw new Error(`${healthy} devices are healthy`);
  };
  return (expected) => untilItWorks(scope, 'the devices', () => counts(expected), 5);
}

async function costs(trial: Trial, title: string, work: () => Promise<unknown>): Promise<Costs> {
  const { elapsedMs, cpuMs } = await costOf(trial, work);
  return { [`${title}, ms`]: elapsedMs, [`${title}, Caulk's CPU ms`]: cpuMs };
}

const pods: Dimension['measure'] = async (trial, size, weigh) => {
  const names = numbered('pod', size);
  const start = await costs(trial, 'all run', () => runPods(trial, names));
  await trial.scope.sleep(SETTLE_MS);
  const cpu = await idleCpuMsPerSecond(trial, IDLE_MS);
  const held = await weigh();
  const stop = await costs(trial, 'all stop', () => removePods(trial, names));
  const alone = { ...trial, contender: bareRuntime(trial.scope, trial) };
  const others = numbered('bare', size);
  return {
    ...start,
    'all run, the runtime alone, ms': await timeMs(() => runPods(alone, others)),
    ...stop,
    'all stop, the runtime alone, ms': await timeMs(() => removePods(alone, others)),
    'idle CPU, ms/s': cpu,
    ...held,
  };
};

const plugins: Dimension['measure'] = async (trial, size, weigh) => {
  const untilHealthy = await healthyCounter(trial);
  const start = (resourceName: string, index: number): Promise<unknown> => {
    const route = index % 2 ? 'kubelet' : 'watcher';
    return startPlugin(trial.scope, { resourceName, route, devices: numbered('widget', 8) });
  };
  const register = await timeMs(async () => {
    await Promise.all(numbered(RESOURCE, size).map(start));
    await untilHealthy(size * 8);
  });
  return { 'all registered, ms': register, ...(await weigh()) };
};

const devices: Dimension['measure'] = async (trial, size, weigh) => {
  const untilHealthy = await healthyCounter(trial);
  const ids = numbered('GPU-6d1b7c0e-91f4-4a57-b0c3', size);
  const plugin = await startPlugin(trial.scope, { resourceName: RESOURCE, devices: ids });
  const list = await timeMs(() => untilHealthy(size));
  const updates = await repeat(5, (round) => {
    plugin.setDevices(ids.map((id, index) => ({ id, healthy: index > round })));
    return timeMs(() => untilHealthy(size - round - 1));
  });
  const starts = await repeat(3, (round) =>
    timeMs(() => runPods(trial, [`holder-${round}`], { limits: { [RESOURCE]: 1 } })),
  );
  return {
    'first list, ms': list,
    'an update, ms': median(updates),
    'a pod with a device runs, ms': median(starts),
    ...(await weigh()),
  };
};

const streams: Dimension['measure'] = async (trial, size, weigh) => {
  // A pod that printed would give each reader work for as long as the others take to open.
  await runPods(trial, ['quiet'], { background: LISTENER });
  await untilReachable(trial, 'quiet');
  const kinds = Array.from({ length: size / STREAM_KINDS.length }, () => STREAM_KINDS).flat();
  await using clients = trial.scope.child('clients');
  const open = await costs(trial, 'all open', () =>
    inTurns(kinds, STREAMS_AT_ONCE, (kind) =>
      openStream(clients.child(kind), kind, 'quiet', { podTalks: false }),
    ),
  );
  const { length } = (await (await joinAgentBus(clients)).fetch(streamsSnapshot)).streams;
  if (length !== size) throw new Error(`${length} of ${size} streams are open`);
  return { ...open, ...(await weigh()) };
};

export const DIMENSIONS = {
  pods: { usualSize: 11, measure: pods },
  plugins: { usualSize: 10, measure: plugins },
  devices: { usualSize: 10_000, measure: devices },
  streams: { usualSize: 100, measure: streams },
} satisfies Record<string, Dimension>;
