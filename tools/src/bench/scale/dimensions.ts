import { resourcesSnapshot, streamsSnapshot } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { bareRuntime } from '../driver/floor.js';
import { joinAgentBus } from '../driver/agent-bus.js';
import { LISTENER, openStream, STREAM_KINDS, type StreamKind } from '../driver/clients.js';
import { untilItWorks } from '../driver/contender.js';
import { inTurns } from '../driver/in-turns.js';
import { costOf, idleCpuMsPerSecond } from '../driver/load.js';
import {
  numbered,
  removePods,
  runPods,
  startPlugin,
  type Trial,
  untilCleanedUp,
  untilReachable,
} from '../driver/rig.js';
import { median, repeat, timeMs } from '../driver/statistics.js';
import { type Costs, runtimeAlone } from './growth.js';

const STREAMS_AT_ONCE = 8;
const SETTLE_MS = 15_000;
const BRIEFLY_MS = 1_000;
const IDLE_MS = 10_000;
const RESOURCE = 'example.com/widget';

export interface Dimension {
  usualSize: number;
  /** How often the usual size is measured, as its short times vary the most. */
  usualSamples: number;
  /** `weigh` gives what the agent holds at that moment. Only one sample of a size has it. */
  measure: (trial: Trial, size: number, weigh?: () => Promise<Costs>) => Promise<Costs>;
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
  const alone = { ...trial, contender: bareRuntime(trial.scope, trial) };
  // What only a first pod pays would make the usual size look dear, and the growth small.
  await runPods(trial, ['first']);
  await removePods(trial, ['first']);
  const names = numbered('pod', size);
  const start = await costs(trial, 'all run', () => runPods(trial, names));
  await trial.scope.sleep(weigh ? SETTLE_MS : BRIEFLY_MS);
  const held = weigh && {
    'idle CPU, ms/s': await idleCpuMsPerSecond(trial, IDLE_MS),
    ...(await weigh()),
  };
  const stop = await costs(trial, 'all stop', () => removePods(trial, names));
  await untilCleanedUp(trial);
  const others = numbered('bare', size);
  return {
    ...start,
    [runtimeAlone('all run, ms')]: await timeMs(() => runPods(alone, others)),
    ...stop,
    [runtimeAlone('all stop, ms')]: await timeMs(() => removePods(alone, others)),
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
  return { 'all registered, ms': register, ...(await weigh?.()) };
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
    ...(await weigh?.()),
  };
};

const streams: Dimension['measure'] = async (trial, size, weigh) => {
  // A pod that printed would give each reader work for as long as the others take to open.
  const quiet = { background: LISTENER };
  const kinds = Array.from({ length: size / STREAM_KINDS.length }, () => STREAM_KINDS).flat();
  const openAll = (
    clients: Scope,
    open: (owner: Scope, kind: StreamKind) => Promise<void>,
  ): Promise<void> => inTurns(kinds, STREAMS_AT_ONCE, (kind) => open(clients.child(kind), kind));

  const bare = bareRuntime(trial.scope, trial);
  await runPods({ ...trial, contender: bare }, ['bare'], quiet);
  await using direct = trial.scope.child('clients');
  const aloneMs = await timeMs(() =>
    openAll(direct, (owner, kind) => bare.open(owner, kind, 'bare')),
  );
  await direct.close();
  await bare.remove('bare');

  await runPods(trial, ['quiet'], quiet);
  await untilReachable(trial, 'quiet');
  await using clients = trial.scope.child('clients');
  const open = await costs(trial, 'all open', () =>
    openAll(clients, (owner, kind) => openStream(owner, kind, 'quiet', { podTalks: false })),
  );
  const { length } = (await (await joinAgentBus(clients)).fetch(streamsSnapshot)).streams;
  if (length !== size) throw new Error(`${length} of ${size} streams are open`);
  return { ...open, [runtimeAlone('all open, ms')]: aloneMs, ...(await weigh?.()) };
};

export const DIMENSIONS = {
  pods: { usualSize: 11, usualSamples: 3, measure: pods },
  plugins: { usualSize: 10, usualSamples: 1, measure: plugins },
  devices: { usualSize: 10_000, usualSamples: 1, measure: devices },
  streams: { usualSize: 100, usualSamples: 3, measure: streams },
} satisfies Record<string, Dimension>;
