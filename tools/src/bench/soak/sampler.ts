import type { Bus } from '@caulk/bus';
import { inspectionOf } from '@caulk/contracts';
import { countByKind, openDescriptors, type Scope } from '@caulk/scope';
import { askEachService } from '@caulk/service';
import { commandLine, processTree } from '../../lab/proc.js';
import { joinAgentBus } from '../driver/agent-bus.js';
import { getPage } from '../driver/clients.js';
import type { AgentName } from '../driver/contender.js';
import { type HeapProbe, kubeletHeapBytes } from '../driver/heap.js';
import { memoryBytes, programOf } from '../driver/proc.js';
import type { Trial } from '../driver/rig.js';
import { median, repeat, sum } from '../driver/statistics.js';
import type { ProcessSample, Sample } from './record.js';

const SANDBOX_INIT = 1;
/** A count is the median of a few looks, as one may fall in the middle of a poll. */
const LOOKS = 5;
const LOOK_PAUSE_MS = 130;
const MESSAGE_BLOCK = /\/jetstream\/.*\/msgs\/\d+\.\w+$/;

type Counts = Record<string, number>;

async function steady(scope: Scope, look: () => Counts | Promise<Counts>): Promise<Counts> {
  const looks = await repeat(LOOKS, async (index) => {
    if (index > 0) await scope.sleep(LOOK_PAUSE_MS);
    return look();
  });
  const names = [...new Set(looks.flatMap(Object.keys))];
  return Object.fromEntries(
    names.map((name) => [name, median(looks.map((counts) => counts[name] ?? 0))]),
  );
}

/** `caulk up` is "caulk", and `caulk run SERVICE` its service. Shells and the like have no name. */
function nameOf(pid: number): string | undefined {
  const program = programOf(pid);
  if (program !== 'node') return ['kubelet', 'nats-server'].find((name) => name === program);
  const words = commandLine(pid);
  return words.includes('run') ? words[words.indexOf('run') + 1] : 'caulk';
}

async function caulkCensus(parent: Scope): Promise<Counts> {
  await using scope = parent.child('census');
  const bus = await joinAgentBus(scope);
  return await steady(scope, () => countsOfServices(bus));
}

async function countsOfServices(bus: Bus): Promise<Counts> {
  const answers = await askEachService(bus, inspectionOf);
  const census: Counts = {};
  for (const { service, reply, failure } of answers) {
    if (!reply) throw new Error(`${service} did not answer: ${failure}`);
    for (const [kind, count] of countByKind(reply.census)) census[`${service} ${kind}`] = count;
  }
  return census;
}

async function kubeletCensus(scope: Scope): Promise<Counts> {
  const profile = await getPage(scope, '/debug/pprof/goroutine?debug=1');
  return { goroutines: Number(/total (\d+)/.exec(profile)?.[1]) };
}

/** Leaves out the broker's message blocks, which it closes about 5 s after their last write. */
function descriptorCount(pid: number): number {
  try {
    return [...openDescriptors(pid).values()].filter((path) => !MESSAGE_BLOCK.test(path)).length;
  } catch {
    // A shim may have ended since it was listed.
    return 0;
  }
}

function descriptorsOf(named: [string, number][], containerdPid: number): Counts {
  const shims = processTree(SANDBOX_INIT).filter((pid) =>
    programOf(pid).startsWith('containerd-shim'),
  );
  return {
    ...Object.fromEntries(named.map(([name, pid]) => [name, descriptorCount(pid)])),
    containerd: descriptorCount(containerdPid),
    shims: sum(shims.map(descriptorCount)),
  };
}

export async function sampleNode(
  { scope, contender, containerd }: Trial,
  agent: AgentName,
  probe: HeapProbe,
): Promise<Omit<Sample, 'seconds' | 'operations' | 'pods'>> {
  const named = contender.processes().flatMap((pid): [string, number][] => {
    const name = nameOf(pid);
    return name === undefined ? [] : [[name, pid]];
  });
  const descriptors = await steady(scope, () => descriptorsOf(named, containerd.pid));
  const processes: Record<string, ProcessSample> = {};
  for (const [name, pid] of named) {
    // Before the collection, which would hide how much the process keeps by itself.
    const sample: ProcessSample = {
      residentBytes: memoryBytes(pid, 'Rss'),
      descriptors: descriptors[name] ?? NaN,
    };
    if (name === 'kubelet') sample.heapBytes = await kubeletHeapBytes(scope);
    else if (name !== 'nats-server') Object.assign(sample, await probe.measure(pid));
    processes[name] = sample;
  }
  return {
    processes,
    runtimeDescriptors: {
      containerd: descriptors.containerd ?? NaN,
      shims: descriptors.shims ?? NaN,
    },
    census: await (agent === 'kubelet' ? kubeletCensus(scope) : caulkCensus(scope)),
  };
}
