import type { Cpu, NumaNode, Topology } from '@caulk/node';
import { formatBytes, milliValue, thresholdValue, wholeValue } from '@caulk/pod-spec';
import { type Config, formatCpuList } from '@caulk/service';
import { MAX_NUMA_NODES } from '../topology.js';
import { takeCpus } from './cpus.js';

const USUAL_MAX_NUMA_NODES = 8;

export interface MemoryTable {
  total: number;
  systemReserved: number;
  allocatable: number;
}

/** What the node has to give out by place. */
export interface Machine {
  cpus: readonly Cpu[];
  /** Never exclusive. */
  reservedCpus: readonly number[];
  nodes: readonly (NumaNode & { tables: Record<string, MemoryTable> })[];
}

function reservedCpusOf(config: Config, cpus: readonly Cpu[]): number[] {
  const { reservedSystemCpus: named, kubeReserved, systemReserved } = config;
  const ids = cpus.map(({ id }) => id);
  if (named.some((id) => !ids.includes(id))) {
    throw new Error(
      `reservedSystemCPUs is ${formatCpuList(named)}, and the machine has the CPUs ${formatCpuList(ids)}: name some of those`,
    );
  }
  if (named.length > 0 || config.cpuManagerPolicy === 'none') return named;
  const count = Math.ceil(
    Number(milliValue(kubeReserved.cpu) + milliValue(systemReserved.cpu)) / 1000,
  );
  if (count > ids.length)
    throw new Error(`${count} CPUs are reserved, and the machine has ${ids.length}: reserve fewer`);
  return takeCpus(cpus, ids, count, {});
}

function tablesOf(
  { reservedMemory }: Config,
  { id, memory }: NumaNode,
): Record<string, MemoryTable> {
  const { limits = {} } = reservedMemory.find(({ numaNode }) => numaNode === id) ?? {};
  const inHugePages = Object.entries(memory).reduce(
    (sum, [type, bytes]) => sum + (type === 'memory' ? 0 : bytes),
    0,
  );
  return Object.fromEntries(
    Object.entries(memory).map(([type, total]) => {
      const systemReserved = Number(wholeValue(limits[type]));
      const allocatable = Math.max(
        0,
        total - systemReserved - (type === 'memory' ? inHugePages : 0),
      );
      return [type, { total, systemReserved, allocatable }];
    }),
  );
}

/** Admission counts on the node's allocatable memory, so the nodes must add up to that. */
function checkReservedMemory(
  config: Config,
  nodes: readonly NumaNode[],
  memoryBytes: number,
): void {
  const stray = config.reservedMemory.find(
    ({ numaNode }) => !nodes.some(({ id }) => id === numaNode),
  );
  if (stray)
    throw new Error(
      `reservedMemory names the NUMA node ${stray.numaNode}, which the machine lacks: remove it`,
    );
  const given = config.reservedMemory.reduce(
    (sum, { limits }) => sum + wholeValue(limits.memory),
    0n,
  );
  const due =
    wholeValue(config.kubeReserved.memory) +
    wholeValue(config.systemReserved.memory) +
    thresholdValue(config.evictionHard['memory.available'], BigInt(memoryBytes));
  if (given === due) return;
  throw new Error(
    `reservedMemory adds up to ${formatBytes(given)} of memory: make that ${formatBytes(due)}, the sum of kubeReserved, systemReserved and the hard threshold of memory.available`,
  );
}

/** Throws, with the mend, unless the settings fit the machine. */
export function machineOf(config: Config, { cpus, nodes }: Topology, memoryBytes: number): Machine {
  const most =
    config.topologyManagerPolicyOptions['max-allowable-numa-nodes'] ?? USUAL_MAX_NUMA_NODES;
  if (config.topologyManagerPolicy !== 'none' && nodes.length > most) {
    throw new Error(
      `the machine has ${nodes.length} NUMA nodes, and the topology policy allows ${most}: raise max-allowable-numa-nodes`,
    );
  }
  const triesEverySet =
    config.topologyManagerPolicy !== 'none' || config.memoryManagerPolicy === 'Static';
  if (triesEverySet && nodes.length > MAX_NUMA_NODES) {
    throw new Error(
      `the machine has ${nodes.length} NUMA nodes, and Caulk can choose among ${MAX_NUMA_NODES}: turn the topology and memory policies off`,
    );
  }
  if (config.memoryManagerPolicy === 'Static') checkReservedMemory(config, nodes, memoryBytes);
  return {
    cpus,
    reservedCpus: reservedCpusOf(config, cpus),
    nodes: nodes.map((node) => ({ ...node, tables: tablesOf(config, node) })),
  };
}
