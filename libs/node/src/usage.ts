import type { Env, Space } from '@caulk/env';

/** `/proc/stat` counts in hundredths of a second on every architecture that Node runs on. */
const NANOSECONDS_PER_TICK = 1e7;

/** Times are in milliseconds since 1970. The other names are those of the kubelet's summary. */
export interface MachineUsage {
  startTime: number;
  cpu: Record<'time' | 'usageCoreNanoSeconds', number>;
  memory: Record<
    | 'time'
    | 'workingSetBytes'
    | 'availableBytes'
    | 'usageBytes'
    | 'rssBytes'
    | 'pageFaults'
    | 'majorPageFaults',
    number
  >;
}

export interface Filesystem extends Space {
  inodesUsed: number;
}

function numbersIn(text: string, name: string): number[] {
  return (
    new RegExp(`^${name}:? +([\\d ]+)`, 'm').exec(text)?.[1]?.trim().split(' ').map(Number) ?? []
  );
}

/** `text` is the kernel's `stat`, `meminfo` and `vmstat`, one after another. */
export function parseMachineUsage(text: string, time: number): MachineUsage {
  const count = (name: string): number => numbersIn(text, name)[0] ?? 0;
  const bytes = (name: string): number => count(name) * 1024;
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = numbersIn(text, 'cpu');
  return {
    startTime: count('btime') * 1000,
    cpu: {
      time,
      usageCoreNanoSeconds: (user + nice + system + irq + softIrq) * NANOSECONDS_PER_TICK,
    },
    memory: {
      time,
      // What the kernel cannot give back.
      workingSetBytes: bytes('MemTotal') - bytes('MemAvailable'),
      availableBytes: bytes('MemAvailable'),
      usageBytes: bytes('MemTotal') - bytes('MemFree'),
      rssBytes: bytes('AnonPages'),
      pageFaults: count('pgfault'),
      majorPageFaults: count('pgmajfault'),
    },
  };
}

export function readMachineUsage({ disk, clock }: Env): MachineUsage {
  const files = ['stat', 'meminfo', 'vmstat'].map((name) => disk.now.read(`/proc/${name}`));
  return parseMachineUsage(files.join('\n'), clock.now());
}

/** In bytes. Cache that the kernel can drop counts as available. */
export function readAvailableMemory({ disk }: Env): number | undefined {
  const [kibibytes] = numbersIn(disk.now.read('/proc/meminfo') ?? '', 'MemAvailable');
  return kibibytes === undefined ? undefined : kibibytes * 1024;
}

/** Undefined for a path that this process cannot see, as in a container that lacks the mount. */
export function readFilesystem({ disk }: Env, path: string): Filesystem | undefined {
  try {
    const space = disk.now.space(path);
    return { ...space, inodesUsed: space.inodes - space.inodesFree };
  } catch {
    return undefined;
  }
}

export function readSwapBytes({ disk }: Env): bigint {
  const [kibibytes = 0] = numbersIn(disk.now.read('/proc/meminfo') ?? '', 'SwapTotal');
  return BigInt(kibibytes) * 1024n;
}

export function readUsedSwapBytes(env: Env): number {
  const [kibibytes = 0] = numbersIn(env.disk.now.read('/proc/meminfo') ?? '', 'SwapFree');
  return Number(readSwapBytes(env)) - kibibytes * 1024;
}

/** From `MAJOR:MINOR` to a path such as `/dev/sda1`. */
export function readBlockDevices({ disk }: Env): Map<string, string> {
  const rows = disk.now.read('/proc/diskstats')?.matchAll(/^ *(\d+) +(\d+) (\S+)/gm) ?? [];
  return new Map(
    [...rows].map(([, major = '', minor = '', name = '']) => [`${major}:${minor}`, `/dev/${name}`]),
  );
}
