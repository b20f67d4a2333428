import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { milliValue, thresholdValue, wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { readSwapBytes } from './usage.js';

export interface NodeAmounts {
  milliCpu: bigint;
  memoryBytes: bigint;
  storageBytes: bigint;
  pids: bigint;
}

export interface NodeSize {
  capacity: NodeAmounts;
  /** Bytes set aside, by page size. Every size that the kernel has is listed. */
  hugePages: ReadonlyMap<bigint, bigint>;
  swapBytes: bigint;
}

/** An operator may add huge pages or grow a disk while the agent runs. */
export function measureNode(env: Env, { hostRoot, rootDir }: Config): NodeSize {
  const { disk, machine } = env;
  const numberIn = (...path: string[]): bigint => BigInt(disk.now.read(join(...path)) ?? 0);
  const pidMax = numberIn('/proc/sys/kernel/pid_max');
  const threadsMax = numberIn('/proc/sys/kernel/threads-max');
  return {
    capacity: {
      milliCpu: BigInt(machine.cpuCount()) * 1000n,
      memoryBytes: BigInt(machine.memoryBytes()),
      storageBytes: BigInt(disk.now.space(rootDir).capacityBytes),
      pids: pidMax < threadsMax ? pidMax : threadsMax,
    },
    hugePages: readHugePages(env, join(hostRoot, 'sys/kernel/mm/hugepages')),
    swapBytes: readSwapBytes(env),
  };
}

/** Bytes by page size, from the machine's `hugepages` directory or a NUMA node's. */
export function readHugePages({ disk }: Env, directory: string): Map<bigint, bigint> {
  return new Map(
    disk.now.list(directory).map(({ name }) => {
      const size = BigInt(/\d+/.exec(name)?.[0] ?? 0) * 1024n;
      return [size, size * BigInt(disk.now.read(join(directory, name, 'nr_hugepages')) ?? 0)];
    }),
  );
}

/** What is left for pods once the reservations are taken off. Huge pages are still in it. */
export function unreserved(config: Config, { capacity }: NodeSize): NodeAmounts {
  const left = (total: bigint, name: string, read: typeof wholeValue): bigint =>
    less(total, read(config.kubeReserved[name]) + read(config.systemReserved[name]));
  return {
    milliCpu: left(capacity.milliCpu, 'cpu', milliValue),
    memoryBytes: left(capacity.memoryBytes, 'memory', wholeValue),
    storageBytes: left(capacity.storageBytes, 'ephemeral-storage', wholeValue),
    pids: left(capacity.pids, 'pid', wholeValue),
  };
}

/** What the scheduler, admission and a pod without limits are all told that the node has. */
export function allocatable(config: Config, size: NodeSize): NodeAmounts {
  const { capacity, hugePages } = size;
  const amounts = unreserved(config, size);
  const hugeBytes = [...hugePages.values()].reduce((sum, each) => sum + each, 0n);
  const { 'memory.available': memory, 'nodefs.available': storage } = config.evictionHard;
  return {
    ...amounts,
    memoryBytes: less(
      amounts.memoryBytes,
      hugeBytes + thresholdValue(memory, capacity.memoryBytes),
    ),
    storageBytes: less(amounts.storageBytes, thresholdValue(storage, capacity.storageBytes)),
  };
}

function less(total: bigint, taken: bigint): bigint {
  return total > taken ? total - taken : 0n;
}
