import { access, readFile, statfs } from 'node:fs/promises';
import { cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import type { Config } from '@caulk/service';
import type { CgroupLayout } from '../cgroups/layout.js';
import { atMost, type Machine } from '../node-facts.js';
import { ifPresent, namesIn } from './files.js';

async function exists(path: string): Promise<boolean> {
  return (await ifPresent(access(path).then(() => true))) ?? false;
}

async function kernelLimit(name: string): Promise<bigint> {
  return BigInt(await readFile(join('/proc/sys/kernel', name), 'utf8'));
}

/** An operator may change these at any time. */
export async function readHugePages(hostRoot: string): Promise<Map<bigint, bigint>> {
  const directory = join(hostRoot, 'sys/kernel/mm/hugepages');
  const pages = new Map<bigint, bigint>();
  for (const name of await namesIn(directory)) {
    const size = BigInt(/\d+/.exec(name)?.[0] ?? 0) * 1024n;
    pages.set(size, size * BigInt(await readFile(join(directory, name, 'nr_hugepages'), 'utf8')));
  }
  return pages;
}

async function hasSwapAccounting({ version, root, controllers }: CgroupLayout): Promise<boolean> {
  const memory = controllers.get('memory');
  if (memory === undefined) return false;
  if (version === 1) return exists(join(memory, 'memory.memsw.limit_in_bytes'));
  // The top of the v2 tree has no such file, so the cgroups below it are asked too.
  for (const name of ['', ...(await namesIn(root))]) {
    if (await exists(join(root, name, 'memory.swap.max'))) return true;
  }
  return false;
}

async function thermalThrottlePaths(hostRoot: string): Promise<string[]> {
  const directory = '/sys/devices/system/cpu';
  const paths: string[] = [];
  for (const name of await namesIn(join(hostRoot, directory))) {
    const path = join(directory, name, 'thermal_throttle');
    if (/^cpu\d+$/.test(name) && (await exists(join(hostRoot, path)))) paths.push(path);
  }
  return paths;
}

export async function readMachine(
  { hostRoot, rootDir }: Config,
  cgroups: CgroupLayout,
): Promise<Machine> {
  const disk = await statfs(rootDir, { bigint: true });
  const appArmor = join(hostRoot, 'sys/module/apparmor/parameters/enabled');
  return {
    capacity: {
      milliCpu: BigInt(cpus().length) * 1000n,
      memoryBytes: BigInt(totalmem()),
      storageBytes: disk.blocks * disk.bsize,
      pids: atMost(await kernelLimit('pid_max'), await kernelLimit('threads-max')),
    },
    hugePages: await readHugePages(hostRoot),
    cgroupVersion: cgroups.version,
    controllers: new Set(cgroups.controllers.keys()),
    swapAccounting: await hasSwapAccounting(cgroups),
    appArmor: (await ifPresent(readFile(appArmor, 'utf8')))?.startsWith('Y') ?? false,
    seLinux: await exists(join(hostRoot, 'sys/fs/selinux/enforce')),
    thermalThrottlePaths: await thermalThrottlePaths(hostRoot),
  };
}
