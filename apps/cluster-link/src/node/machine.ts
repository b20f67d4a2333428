import { readdir, readFile, statfs } from 'node:fs/promises';
import { cpus, freemem, release, totalmem } from 'node:os';
import { join } from 'node:path';
import type { Config } from '@caulk/service';

/** The release whose kubelet Caulk stands in for. Tools compare it, so it must be semver. */
const KUBELET_VERSION = 'v1.34.0+caulk';
const GO_ARCHITECTURES: Record<string, string> = { x64: 'amd64', ia32: '386', ppc64: 'ppc64le' };

export const ARCHITECTURE = GO_ARCHITECTURES[process.arch] ?? process.arch;

export interface Level {
  available: number;
  capacity: number;
}

/** What stays the same until a reboot. */
export interface Identity {
  cpus: number;
  nodeInfo: Record<string, string>;
}

export interface Levels {
  /** By eviction signal, such as `memory.available`. One that cannot be read is left out. */
  signals: Record<string, Level>;
  /** Bytes set aside, by resource name. */
  hugePages: Record<string, number>;
}

function textOf(path: string): Promise<string> {
  return readFile(path, 'utf8').then(
    (text) => text.trim(),
    () => '',
  );
}

export async function readIdentity({ hostRoot }: Config): Promise<Identity> {
  const onHost = (path: string): Promise<string> => textOf(join(hostRoot, path));
  const osRelease = (await onHost('etc/os-release')) || (await onHost('usr/lib/os-release'));
  const machineID = await onHost('etc/machine-id');
  return {
    cpus: cpus().length,
    nodeInfo: {
      architecture: ARCHITECTURE,
      bootID: await textOf('/proc/sys/kernel/random/boot_id'),
      kernelVersion: release(),
      kubeletVersion: KUBELET_VERSION,
      machineID,
      operatingSystem: 'linux',
      osImage: /^PRETTY_NAME="?(.*?)"?$/m.exec(osRelease)?.[1] ?? 'Unknown',
      systemUUID: (await onHost('sys/class/dmi/id/product_uuid')) || machineID,
    },
  };
}

async function diskLevels(name: string, path: string): Promise<Record<string, Level>> {
  const disk = await statfs(path).catch(() => undefined);
  if (!disk) return {};
  const { bavail, blocks, bsize, ffree, files } = disk;
  return {
    [`${name}.available`]: { available: bavail * bsize, capacity: blocks * bsize },
    // Some file systems have no fixed number of inodes.
    ...(files > 0 && { [`${name}.inodesFree`]: { available: ffree, capacity: files } }),
  };
}

async function pidLevel(): Promise<Record<string, Level>> {
  const limits = ['pid_max', 'threads-max'].map((name) => textOf(`/proc/sys/kernel/${name}`));
  const capacity = Math.min(...(await Promise.all(limits)).map(Number));
  const threads = Number(/\/(\d+)/.exec(await textOf('/proc/loadavg'))?.[1]);
  if (!(capacity > 0 && threads > 0)) return {};
  return { 'pid.available': { available: capacity - threads, capacity } };
}

async function readHugePages(hostRoot: string): Promise<Record<string, number>> {
  const directory = join(hostRoot, 'sys/kernel/mm/hugepages');
  const pages: Record<string, number> = {};
  for (const name of await readdir(directory).catch(() => [])) {
    const kib = Number(/\d+/.exec(name)?.[0]);
    const size =
      kib % 2 ** 20 === 0
        ? `${kib / 2 ** 20}Gi`
        : kib % 1024 === 0
          ? `${kib / 1024}Mi`
          : `${kib}Ki`;
    const count = Number(await textOf(join(directory, name, 'nr_hugepages')));
    pages[`hugepages-${size}`] = count * kib * 1024;
  }
  return pages;
}

export async function readLevels(
  { hostRoot, rootDir, evictionHard }: Config,
  imageDir: string | undefined,
): Promise<Levels> {
  return {
    signals: {
      // This is MemAvailable, so cache that the kernel can drop counts as free.
      'memory.available': { available: freemem(), capacity: totalmem() },
      ...(await diskLevels('nodefs', rootDir)),
      ...(imageDir && (await diskLevels('imagefs', join(hostRoot, imageDir)))),
      ...('pid.available' in evictionHard && (await pidLevel())),
    },
    hugePages: await readHugePages(hostRoot),
  };
}
