import type { Scope } from '@caulk/scope';
import { applyCgroup, removeCgroup } from './cgroupfs.js';
import type { CgroupLayout } from './layout.js';
import {
  type Cgroup,
  type CgroupDriver,
  type CgroupName,
  cgroupPath,
  sliceOf,
  sliceProperties,
} from './plan.js';

export interface CgroupTree {
  driver: CgroupDriver;
  layout: CgroupLayout;
  hostRoot: string;
}

export async function ensureCgroup(
  scope: Scope,
  { driver, layout, hostRoot }: CgroupTree,
  { name, limits }: Cgroup,
): Promise<void> {
  if (driver === 'systemd') {
    const { applySlice } = await import('./systemd.js');
    await applySlice(scope, hostRoot, sliceOf(name), sliceProperties(layout.version, limits));
  }
  // Under systemd too: it knows nothing of huge pages.
  await applyCgroup(layout, cgroupPath(driver, name), limits);
}

export async function destroyCgroup(
  scope: Scope,
  { driver, layout, hostRoot }: CgroupTree,
  name: CgroupName,
): Promise<void> {
  if (driver === 'systemd') {
    const { stopSlice } = await import('./systemd.js');
    await stopSlice(scope, hostRoot, sliceOf(name));
  }
  await removeCgroup(layout, cgroupPath(driver, name));
}
