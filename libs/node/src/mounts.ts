import { basename, dirname, join } from 'node:path';
import { type Disk, type Env, isWithin } from '@caulk/env';
import type { Scope } from '@caulk/scope';
import { MOUNT_TABLE, type MountEntry, parseMountInfo } from './mount-table.js';

/** Blocking, as the kernel has the table in memory. */
export function readMounts(disk: Disk): MountEntry[] {
  return parseMountInfo(disk.now.read(MOUNT_TABLE));
}

/** By the kernel's list, since a bind mount within one file system shows in no `stat`. */
export async function mountsWithin(disk: Disk, path: string): Promise<string[]> {
  const real = await withRealParent(disk, path);
  if (real === undefined) return [];
  return parseMountInfo(disk.now.read(MOUNT_TABLE), real).map((each) => each.path);
}

/** The topmost mount on that very path. */
export async function mountAt(disk: Disk, path: string): Promise<MountEntry | undefined> {
  const real = await withRealParent(disk, path);
  return real === undefined ? undefined : readMounts(disk).findLast((each) => each.path === real);
}

/** The same for two paths that are on one file system. */
export async function deviceOf(disk: Disk, path: string): Promise<string | undefined> {
  const real = (await disk.realPath(path)) ?? path;
  const holders = readMounts(disk).filter((each) => isWithin(each.path, real));
  return holders.toSorted((a, b) => a.path.length - b.path.length).at(-1)?.device;
}

/** The path's own end is not touched, as what is mounted there may hang. */
async function withRealParent(disk: Disk, path: string): Promise<string | undefined> {
  const above = await disk.realPath(dirname(path));
  return above && join(above, basename(path));
}

export async function mount(scope: Scope, { programs }: Env, args: string[]): Promise<void> {
  await programs.run(scope, 'mount', ['--no-canonicalize', ...args]);
}

/** Takes down every mount at or below `directory`, and none outside it. */
export async function unmountWithin(scope: Scope, env: Env, directory: string): Promise<void> {
  // One round takes the top mount off each place. More may lie under it.
  for (
    let mounts = await mountsWithin(env.disk, directory), before = Infinity;
    mounts.length > 0;
  ) {
    if (mounts.length >= before) throw new Error(`${mounts.join(', ')} could not be unmounted`);
    const holds = (outer: string, inner: string): boolean =>
      outer !== inner && isWithin(outer, inner);
    const all = mounts;
    const outermost = [...new Set(all)].filter((path) => !all.some((each) => holds(each, path)));
    for (const path of outermost.filter((outer) => all.some((each) => holds(outer, each)))) {
      // A bind mount shares events with its source, whose own inner mounts would go too.
      await mount(scope, env, ['--make-rslave', path]);
    }
    await env.programs.run(scope, 'umount', ['--no-canonicalize', '--lazy', ...outermost]);
    before = mounts.length;
    mounts = await mountsWithin(env.disk, directory);
  }
}
