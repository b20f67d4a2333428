import { formatBytes, milliValue, thresholdValue, wholeValue } from '@caulk/pod-spec';
import { type Config, formatCpuList } from '@caulk/service';
import type { Cpu, NumaNode, Topology } from './topology.js';

/** Every set of nodes is tried, so the work doubles with each node. */
export const MAX_NUMA_NODES = 12;
const USUAL_MAX_NUMA_NODES = 8;

export function isPinning({ cpuManagerPolicy, memoryManagerPolicy }: Config): boolean {
  return cpuManagerPolicy === 'static' || memoryManagerPolicy === 'Static';
}

/** The topology manager's options need it for devices alone. */
export function needsTopology(config: Config): boolean {
  return isPinning(config) || Object.keys(config.topologyManagerPolicyOptions).length > 0;
}

export function reservedCpuCount({ kubeReserved, systemReserved }: Config): number {
  return Math.ceil(Number(milliValue(kubeReserved.cpu) + milliValue(systemReserved.cpu)) / 1000);
}

function checkReservedCpus(config: Config, cpus: readonly Cpu[]): void {
  const { reservedSystemCpus: named } = config;
  const ids = cpus.map(({ id }) => id);
  if (named.some((id) => !ids.includes(id))) {
    throw new Error(
      `reservedSystemCPUs is ${formatCpuList(named)}, and the machine has the CPUs ${formatCpuList(ids)}: name some of those`,
    );
  }
  const count = reservedCpuCount(config);
  if (config.cpuManagerPolicy === 'static' && count > ids.length)
    throw new Error(`${count} CPUs are reserved, and the machine has ${ids.length}: reserve fewer`);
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

/** Throws, with the mend, unless the settings of pinning fit the machine. */
export function checkPinning(config: Config, { cpus, nodes }: Topology, memoryBytes: number): void {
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
  checkReservedCpus(config, cpus);
}
