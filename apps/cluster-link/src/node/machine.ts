import { readFile, statfs } from 'node:fs/promises';
import { freemem, release } from 'node:os';
import { join } from 'node:path';
import { type NodeSize } from '@caulk/node';
import type { Config } from '@caulk/service';

/** The release whose kubelet Caulk stands in for. Tools compare it, so it must be semver. */
const KUBELET_VERSION = 'v1.34.0+caulk';
const GO_ARCHITECTURES: Record<string, string> = { x64: 'amd64', ia32: '386', ppc64: 'ppc64le' };

export const ARCHITECTURE = GO_ARCHITECTURES[process.arch] ?? process.arch;

export interface Level {
  available: number;
  capacity: number;
}

/** By eviction signal, such as `memory.available`. One that cannot be read is left out. */
export type Levels = Record<string, Level>;

export type NodeInfo = Record<string, string>;

function textOf(path: string): Promise<string> {
  return readFile(path, 'utf8').then(
    (text) => text.trim(),
    () => '',
  );
}

/** What stays the same until a reboot. */
export async function readNodeInfo({ hostRoot }: Config): Promise<NodeInfo> {
  const onHost = (path: string): Promise<string> => textOf(join(hostRoot, path));
  const osRelease = (await onHost('etc/os-release')) || (await onHost('usr/lib/os-release'));
  const machineID = await onHost('etc/machine-id');
  return {
    architecture: ARCHITECTURE,
    bootID: await textOf('/proc/sys/kernel/random/boot_id'),
    kernelVersion: release(),
    kubeletVersion: KUBELET_VERSION,
    machineID,
    operatingSystem: 'linux',
    osImage: /^PRETTY_NAME="?(.*?)"?$/m.exec(osRelease)?.[1] ?? 'Unknown',
    systemUUID: (await onHost('sys/class/dmi/id/product_uuid')) || machineID,
  };
}

async function diskLevels(name: string, path: string): Promise<Levels> {
  const disk = await statfs(path).catch(() => undefined);
  if (!disk) return {};
  const { bavail, blocks, bsize, ffree, files } = disk;
  return {
    [`${name}.available`]: { available: bavail * bsize, capacity: blocks * bsize },
    // Some file systems have no fixed number of inodes.
    ...(files > 0 && { [`${name}.inodesFree`]: { available: ffree, capacity: files } }),
  };
}

async function pidLevel(capacity: number): Promise<Levels> {
  const threads = Number(/\/(\d+)/.exec(await textOf('/proc/loadavg'))?.[1]);
  return threads > 0 ? { 'pid.available': { available: capacity - threads, capacity } } : {};
}

export async function readLevels(
  { hostRoot, rootDir, evictionHard }: Config,
  { capacity }: NodeSize,
  imageDir: string | undefined,
): Promise<Levels> {
  return {
    // This is MemAvailable, so cache that the kernel can drop counts as free.
    'memory.available': { available: freemem(), capacity: Number(capacity.memoryBytes) },
    ...(await diskLevels('nodefs', rootDir)),
    ...(imageDir && (await diskLevels('imagefs', join(hostRoot, imageDir)))),
    ...('pid.available' in evictionHard && (await pidLevel(Number(capacity.pids)))),
  };
}
