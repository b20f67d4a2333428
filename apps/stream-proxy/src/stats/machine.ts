import { readFile, statfs } from 'node:fs/promises';
import type { Usage } from './sample.js';

/** `/proc/stat` counts in hundredths of a second on every architecture that Node runs on. */
const NANOSECONDS_PER_TICK = 1e7;

export interface Disk {
  capacityBytes: number;
  availableBytes: number;
  usedBytes: number;
  inodes: number;
  inodesFree: number;
  inodesUsed: number;
}

/** `text` is the kernel's `stat`, `meminfo` and `vmstat`, one after another. */
export function parseMachineUsage(text: string, time: number): Usage {
  const numbers = (name: string): number[] =>
    (new RegExp(`^${name}:? +([\\d ]+)`, 'm').exec(text)?.[1] ?? '0').trim().split(' ').map(Number);
  const count = (name: string): number => numbers(name)[0] ?? 0;
  const bytes = (name: string): number => count(name) * 1024;
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = numbers('cpu');
  return {
    startTime: count('btime') * 1000,
    cpu: {
      time,
      usageCoreNanoSeconds: (user + nice + system + irq + softIrq) * NANOSECONDS_PER_TICK,
    },
    memory: {
      time,
      // What the kernel cannot give back: the same measure as the Node's MemoryPressure.
      workingSetBytes: bytes('MemTotal') - bytes('MemAvailable'),
      availableBytes: bytes('MemAvailable'),
      usageBytes: bytes('MemTotal') - bytes('MemFree'),
      rssBytes: bytes('AnonPages'),
      pageFaults: count('pgfault'),
      majorPageFaults: count('pgmajfault'),
    },
  };
}

export async function readMachineUsage(): Promise<Usage> {
  const files = ['stat', 'meminfo', 'vmstat'].map((name) => readFile(`/proc/${name}`, 'utf8'));
  return parseMachineUsage((await Promise.all(files)).join('\n'), Date.now());
}

/** Undefined for a path that this process cannot see, as in a container that lacks the mount. */
export async function readDisk(path: string): Promise<Disk | undefined> {
  const disk = await statfs(path).catch(() => undefined);
  if (!disk) return undefined;
  const { bavail, bfree, blocks, bsize, ffree, files } = disk;
  return {
    capacityBytes: blocks * bsize,
    availableBytes: bavail * bsize,
    usedBytes: (blocks - bfree) * bsize,
    inodes: files,
    inodesFree: ffree,
    inodesUsed: files - ffree,
  };
}
