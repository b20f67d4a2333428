import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { thresholdValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import type { NodeSize } from './size.js';
import { readAvailableMemory, readFilesystem } from './usage.js';

/** By name, such as `memory.available`. One that cannot be read is left out. */
export type EvictionSignals = Record<string, { available: number; capacity: number }>;

/** When each signal was last below its threshold. */
export type Breaches = Readonly<Record<string, number>>;

function filesystemSignals(env: Env, name: string, path: string): EvictionSignals {
  const filesystem = readFilesystem(env, path);
  if (!filesystem) return {};
  const { availableBytes, capacityBytes, inodes, inodesFree } = filesystem;
  return {
    [`${name}.available`]: { available: availableBytes, capacity: capacityBytes },
    // Some file systems have no fixed number of inodes.
    ...(inodes > 0 && { [`${name}.inodesFree`]: { available: inodesFree, capacity: inodes } }),
  };
}

function pidSignal({ disk }: Env, capacity: number): EvictionSignals {
  const threads = Number(/\/(\d+)/.exec(disk.now.read('/proc/loadavg') ?? '')?.[1]);
  return threads > 0 ? { 'pid.available': { available: capacity - threads, capacity } } : {};
}

export function readEvictionSignals(
  env: Env,
  { hostRoot, rootDir, evictionHard }: Config,
  { capacity }: NodeSize,
  imageDir: string | undefined,
): EvictionSignals {
  const available = readAvailableMemory(env);
  return {
    ...(available !== undefined && {
      'memory.available': { available, capacity: Number(capacity.memoryBytes) },
    }),
    ...filesystemSignals(env, 'nodefs', rootDir),
    ...(imageDir && filesystemSignals(env, 'imagefs', join(hostRoot, imageDir))),
    ...('pid.available' in evictionHard && pidSignal(env, Number(capacity.pids))),
  };
}

/** A breach is kept for the transition period, so that a signal near its threshold does not flap. */
export function nextBreaches(
  before: Breaches,
  signals: EvictionSignals,
  thresholds: Record<string, string>,
  { now, transitionMs }: { now: number; transitionMs: number },
): Breaches {
  const kept = Object.entries(before).filter(([, at]) => now - at < transitionMs);
  const found = Object.entries(signals)
    .filter(([name, { available, capacity }]) => {
      return available < thresholdValue(thresholds[name], BigInt(Math.floor(capacity)));
    })
    .map(([name]): [string, number] => [name, now]);
  return Object.fromEntries([...kept, ...found]);
}
