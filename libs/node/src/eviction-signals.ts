import { join } from 'node:path';
import type { Env } from '@caulk/env';
import type { CgroupLayout } from './cgroups.js';
import { readAvailableMemory, readFilesystem } from './usage.js';

/** By name, such as `memory.available`. One that cannot be read is left out. */
export type EvictionSignals = Record<string, { available: number; capacity: number }>;

/** A cgroup's memory, less the cache that is first to be dropped. Undefined if there is none. */
export function readWorkingSet(
  { disk }: Env,
  { version, controllers }: CgroupLayout,
  path: string,
): number | undefined {
  const tree = controllers.get('memory');
  const stat = tree && disk.now.read(join(tree, path, 'memory.stat'));
  if (!tree || !stat) return undefined;
  const figure = (name: string): number =>
    Number(new RegExp(`^${name} (\\d+)`, 'm').exec(stat)?.[1] ?? 0);
  const usage = disk.now.read(
    join(tree, path, version === 1 ? 'memory.usage_in_bytes' : 'memory.current'),
  );
  // The top of the v2 tree has no sum.
  const usedBytes = usage === undefined ? figure('anon') + figure('file') : Number(usage);
  return Math.max(0, usedBytes - figure(version === 1 ? 'total_inactive_file' : 'inactive_file'));
}

export function readMemorySignal(env: Env, layout: CgroupLayout): EvictionSignals {
  const capacity = env.machine.memoryBytes();
  const used = readWorkingSet(env, layout, '/');
  // Some boards' kernels boot without the memory controller.
  const available = used === undefined ? readAvailableMemory(env) : Math.max(0, capacity - used);
  return available === undefined ? {} : { 'memory.available': { available, capacity } };
}

/** `name` is `nodefs` or `imagefs`. */
export function readDiskSignals(env: Env, name: string, path: string): EvictionSignals {
  const filesystem = readFilesystem(env, path);
  if (!filesystem) return {};
  const { availableBytes, capacityBytes, inodes, inodesFree } = filesystem;
  return {
    [`${name}.available`]: { available: availableBytes, capacity: capacityBytes },
    // Some file systems have no fixed number of inodes.
    ...(inodes > 0 && { [`${name}.inodesFree`]: { available: inodesFree, capacity: inodes } }),
  };
}

export function readPidSignal({ disk }: Env, capacity: number): EvictionSignals {
  const threads = Number(/\/(\d+)/.exec(disk.now.read('/proc/loadavg') ?? '')?.[1]);
  return threads > 0 ? { 'pid.available': { available: capacity - threads, capacity } } : {};
}
