import { milliValue, thresholdValue, wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';

export interface Amounts {
  milliCpu: bigint;
  memoryBytes: bigint;
  storageBytes: bigint;
  pids: bigint;
}

/** What the translation needs to know of the machine. */
export interface Machine {
  capacity: Amounts;
  /** Bytes set aside, by page size. Every size that the kernel has is listed. */
  hugePages: ReadonlyMap<bigint, bigint>;
  cgroupVersion: 1 | 2;
  controllers: ReadonlySet<string>;
  swapAccounting: boolean;
  appArmor: boolean;
  seLinux: boolean;
  thermalThrottlePaths: readonly string[];
}

export interface NodeFacts {
  config: Config;
  machine: Machine;
  nodeIPs: readonly string[];
}

/** What is left for pods once the reservations are taken off. Huge pages are still in it. */
export function unreserved({ config, machine: { capacity } }: Omit<NodeFacts, 'nodeIPs'>): Amounts {
  const left = (total: bigint, name: string, read: typeof wholeValue): bigint =>
    atLeast(0n, total - read(config.kubeReserved[name]) - read(config.systemReserved[name]));
  return {
    milliCpu: left(capacity.milliCpu, 'cpu', milliValue),
    memoryBytes: left(capacity.memoryBytes, 'memory', wholeValue),
    storageBytes: left(capacity.storageBytes, 'ephemeral-storage', wholeValue),
    pids: left(capacity.pids, 'pid', wholeValue),
  };
}

/** What a pod without limits is told that it has. */
export function allocatable(node: Omit<NodeFacts, 'nodeIPs'>): Amounts {
  const amounts = unreserved(node);
  const hugeBytes = [...node.machine.hugePages.values()].reduce((sum, each) => sum + each, 0n);
  const { capacity } = node.machine;
  const { 'memory.available': memory, 'nodefs.available': storage } = node.config.evictionHard;
  const keptFree = hugeBytes + thresholdValue(memory, capacity.memoryBytes);
  return {
    ...amounts,
    memoryBytes: atLeast(0n, amounts.memoryBytes - keptFree),
    storageBytes: atLeast(
      0n,
      amounts.storageBytes - thresholdValue(storage, capacity.storageBytes),
    ),
  };
}

export function atLeast(floor: bigint, value: bigint): bigint {
  return value < floor ? floor : value;
}

export function atMost(ceiling: bigint, value: bigint): bigint {
  return value > ceiling ? ceiling : value;
}
