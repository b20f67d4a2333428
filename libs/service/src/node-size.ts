import { existsSync, readdirSync, readFileSync, statfsSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { milliValue, thresholdValue, wholeValue } from '@caulk/pod-spec';
import type { Config } from './settings/index.js';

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
}

/** An operator may add huge pages or grow a disk while the agent runs. */
export function measureNode({ hostRoot, rootDir }: Config): NodeSize {
  const { blocks, bsize } = statfsSync(rootDir, { bigint: true });
  const [pidMax, threadsMax] = [kernelLimit('pid_max'), kernelLimit('threads-max')];
  return {
    capacity: {
      milliCpu: BigInt(cpus().length) * 1000n,
      memoryBytes: BigInt(totalmem()),
      storageBytes: blocks * bsize,
      pids: pidMax < threadsMax ? pidMax : threadsMax,
    },
    hugePages: readHugePages(join(hostRoot, 'sys/kernel/mm/hugepages')),
  };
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

function kernelLimit(name: string): bigint {
  return BigInt(readFileSync(join('/proc/sys/kernel', name), 'utf8'));
}

function readHugePages(directory: string): Map<bigint, bigint> {
  const names = existsSync(directory) ? readdirSync(directory) : [];
  return new Map(
    names.map((name) => {
      const size = BigInt(/\d+/.exec(name)?.[0] ?? 0) * 1024n;
      return [size, size * BigInt(readFileSync(join(directory, name, 'nr_hugepages'), 'utf8'))];
    }),
  );
}
