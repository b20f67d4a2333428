import { join } from 'node:path';
import type { Env } from '@caulk/env';
import type { CgroupLayout } from './cgroups.js';

/** What the kernel can enforce. It stays the same until a reboot. */
export interface KernelFeatures {
  cgroupVersion: 1 | 2;
  controllers: ReadonlySet<string>;
  swapAccounting: boolean;
  appArmor: boolean;
  seLinux: boolean;
  thermalThrottlePaths: readonly string[];
}

const CPUS = '/sys/devices/system/cpu';

function hasSwapAccounting({ disk }: Env, { version, root, controllers }: CgroupLayout): boolean {
  const memory = controllers.get('memory');
  if (memory === undefined) return false;
  if (version === 1) return !!disk.now.kindOf(join(memory, 'memory.memsw.limit_in_bytes'));
  // The top of the v2 tree has no such file, so the cgroups below it are asked too.
  const names = ['', ...disk.now.list(root).map(({ name }) => name)];
  return names.some((name) => disk.now.kindOf(join(root, name, 'memory.swap.max')));
}

export function readKernelFeatures(
  env: Env,
  hostRoot: string,
  cgroups: CgroupLayout,
): KernelFeatures {
  const files = env.disk.now;
  const appArmor = files.read(join(hostRoot, 'sys/module/apparmor/parameters/enabled'));
  return {
    cgroupVersion: cgroups.version,
    controllers: new Set(cgroups.controllers.keys()),
    swapAccounting: hasSwapAccounting(env, cgroups),
    appArmor: appArmor?.startsWith('Y') ?? false,
    seLinux: !!files.kindOf(join(hostRoot, 'sys/fs/selinux/enforce')),
    thermalThrottlePaths: files
      .list(join(hostRoot, CPUS))
      .filter(({ name }) => /^cpu\d+$/.test(name))
      .map(({ name }) => join(CPUS, name, 'thermal_throttle'))
      .filter((path) => files.kindOf(join(hostRoot, path))),
  };
}
