import { access, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { measureNode } from '@caulk/node';
import { type Config } from '@caulk/service';
import type { CgroupLayout } from '../../resources/cgroups/layout.js';
import type { Machine } from '../../pod/node-facts.js';
import { ifPresent, namesIn } from './files.js';

async function exists(path: string): Promise<boolean> {
  return (await ifPresent(access(path).then(() => true))) ?? false;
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

export async function readMachine(config: Config, cgroups: CgroupLayout): Promise<Machine> {
  const { hostRoot } = config;
  const appArmor = join(hostRoot, 'sys/module/apparmor/parameters/enabled');
  return {
    ...measureNode(realEnv, config),
    cgroupVersion: cgroups.version,
    controllers: new Set(cgroups.controllers.keys()),
    swapAccounting: await hasSwapAccounting(cgroups),
    appArmor: (await ifPresent(readFile(appArmor, 'utf8')))?.startsWith('Y') ?? false,
    seLinux: await exists(join(hostRoot, 'sys/fs/selinux/enforce')),
    thermalThrottlePaths: await thermalThrottlePaths(hostRoot),
  };
}
