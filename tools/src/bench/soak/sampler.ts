import { inspectionOf } from '@caulk/contracts';
import { countByKind, type Scope } from '@caulk/scope';
import { askEachService } from '@caulk/service';
import { commandLine, processTree } from '../../lab/proc.js';
import { joinAgentBus } from '../driver/agent-bus.js';
import { getPage } from '../driver/clients.js';
import type { AgentName } from '../driver/contender.js';
import { type HeapProbe, kubeletHeapBytes } from '../driver/heap.js';
import { descriptorCount, memoryBytes, programOf } from '../driver/proc.js';
import type { Trial } from '../driver/rig.js';
import { sum } from '../driver/statistics.js';
import type { ProcessSample, Sample } from './record.js';

const SANDBOX_INIT = 1;

/** `caulk up` is "caulk", and `caulk run SERVICE` its service. Shells and the like have no name. */
function nameOf(pid: number): string | undefined {
  const program = programOf(pid);
  if (program !== 'node') return ['kubelet', 'nats-server'].find((name) => name === program);
  const words = commandLine(pid);
  return words.includes('run') ? words[words.indexOf('run') + 1] : 'caulk';
}

async function caulkCensus(parent: Scope): Promise<Sample['census']> {
  await using scope = parent.child('census');
  const answers = await askEachService(await joinAgentBus(scope), inspectionOf);
  const census: Sample['census'] = {};
  for (const { service, reply, failure } of answers) {
    if (!reply) throw new Error(`${service} did not answer: ${failure}`);
    for (const [kind, count] of countByKind(reply.census)) census[`${service} ${kind}`] = count;
  }
  return census;
}

async function kubeletCensus(scope: Scope): Promise<Sample['census']> {
  const profile = await getPage(scope, '/debug/pprof/goroutine?debug=1');
  return { goroutines: Number(/total (\d+)/.exec(profile)?.[1]) };
}

export async function sampleNode(
  { scope, contender, containerd }: Trial,
  agent: AgentName,
  probe: HeapProbe,
): Promise<Omit<Sample, 'seconds' | 'operations'>> {
  const processes: Record<string, ProcessSample> = {};
  for (const pid of contender.processes()) {
    const name = nameOf(pid);
    if (name === undefined) continue;
    // Before the collection, which would hide how much the process keeps by itself.
    const sample: ProcessSample = {
      residentBytes: memoryBytes(pid, 'Rss'),
      descriptors: descriptorCount(pid),
    };
    if (name === 'kubelet') sample.heapBytes = await kubeletHeapBytes(scope);
    else if (name !== 'nats-server') sample.heapBytes = await probe.bytes(pid);
    processes[name] = sample;
  }
  const shims = processTree(SANDBOX_INIT).filter((pid) =>
    programOf(pid).startsWith('containerd-shim'),
  );
  return {
    processes,
    runtimeDescriptors: {
      containerd: descriptorCount(containerd.pid),
      shims: sum(shims.map(descriptorCount)),
    },
    census: await (agent === 'kubelet' ? kubeletCensus(scope) : caulkCensus(scope)),
  };
}
