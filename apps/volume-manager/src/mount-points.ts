import { dirname } from 'node:path';
import { type Disk, type Env, hasCode } from '@caulk/env';
import { type MountEntry, mountAt, mountsWithin, readMounts } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { Figures } from './context.js';

export const DIRECTORY_MODE = 0o750;

/** Never recursive, since what is in it may be a volume's data, and never a look into a mount. */
export async function removeMountPoint(disk: Disk, path: string): Promise<void> {
  const [mounted] = await mountsWithin(disk, path);
  if (mounted) throw new Error(`${mounted} is still mounted: mend its driver, or unmount it`);
  try {
    await disk.remove(path);
  } catch (error) {
    if (!hasCode(error, 'ENOTEMPTY')) throw error;
    const message = `${path} is not mounted, yet has files, which may be a volume's data: move them away`;
    throw new Error(message, { cause: error });
  }
}

export function isSameSource(one: MountEntry, other: MountEntry): boolean {
  return one.device === other.device && one.root === other.root;
}

/** Its storage may be detached once it is unstaged, so nothing else may still have it mounted. */
export async function refuseOtherMounts(disk: Disk, staged: string): Promise<void> {
  const own = await mountAt(disk, staged);
  if (!own) return;
  // Stagings may share a source, and a container sees each a second time under the node's root.
  const other = readMounts(disk).find(
    (each) => isSameSource(each, own) && !each.path.includes('/plugins/kubernetes.io/'),
  );
  if (other) throw new Error(`it is also mounted at ${other.path}: unmount that`);
}

/** By the parent's list, as a look at the path itself would hang with its file server. */
export async function isPresent(disk: Disk, path: string): Promise<boolean> {
  const parent = dirname(path);
  return (await disk.list(parent)).some(({ name }) => `${parent}/${name}` === path);
}

/** By a program, since the file system may never answer. */
export async function measureMount(scope: Scope, env: Env, path: string): Promise<Figures> {
  const output = await env.programs.run(scope, 'stat', ['-f', '-c', '%S %b %f %a %c %d', path]);
  const [size = 0, blocks = 0, free = 0, available = 0, inodes = 0, inodesFree = 0] = output
    .split(' ')
    .map(Number);
  return {
    capacityBytes: blocks * size,
    availableBytes: available * size,
    usedBytes: (blocks - free) * size,
    inodes,
    inodesFree,
    inodesUsed: inodes - inodesFree,
  };
}
