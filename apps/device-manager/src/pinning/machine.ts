import {
  checkPinning,
  type Cpu,
  type NumaNode,
  reservedCpuCount,
  type Topology,
} from '@caulk/node';
import { wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { takeCpus } from './cpus.js';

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
  const { reservedSystemCpus: named } = config;
  const ids = cpus.map(({ id }) => id);
  if (named.length > 0 || config.cpuManagerPolicy === 'none') return named;
  return takeCpus(cpus, ids, reservedCpuCount(config), {});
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

/** Throws, with the mend, unless the settings fit the machine. */
export function machineOf(config: Config, { cpus, nodes }: Topology, memoryBytes: number): Machine {
  checkPinning(config, { cpus, nodes }, memoryBytes);
  return {
    cpus,
    reservedCpus: reservedCpusOf(config, cpus),
    nodes: nodes.map((node) => ({ ...node, tables: tablesOf(config, node) })),
  };
}
