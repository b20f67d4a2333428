import { basename, dirname, join } from 'node:path';
import { type Disk, type Env, isWithin } from '@caulk/env';
import { MOUNT_TABLE, parseMountInfo } from '@caulk/node';
import type { Scope } from '@caulk/scope';

/**
 * By the kernel's list, since a bind mount within one file system shows in no `stat`. The path's
 * own end is not touched, as what is mounted there may hang.
 */
export async function mountsWithin(disk: Disk, path: string): Promise<string[]> {
  const above = await disk.realPath(dirname(path));
  if (above === undefined) return [];
  const mounts = parseMountInfo((await disk.read(MOUNT_TABLE))?.toString());
  return mounts
    .map((each) => each.path)
    .filter((each) => isWithin(join(above, basename(path)), each));
}

export function mount(scope: Scope, { programs }: Env, args: string[]): Promise<void> {
  return programs.run(scope, 'mount', ['--no-canonicalize', ...args]);
}

export function mountTmpfs(
  scope: Scope,
  env: Env,
  directory: string,
  options: string,
): Promise<void> {
  const mountWith = (all: string): Promise<void> =>
    mount(scope, env, ['-t', 'tmpfs', '-o', all, 'tmpfs', directory]);
  // Linux before 6.4 does not know noswap.
  return mountWith(`${options},noswap`).catch(() => mountWith(options));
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

async function refuseMounts(disk: Disk, directory: string): Promise<void> {
  const [mounted] = await mountsWithin(disk, directory);
  if (mounted) throw new Error(`${directory} is kept, since ${mounted} is a mount: unmount it`);
}

/** Deletes a small tree that Caulk made. It never deletes through a mount. */
export async function removeTree(disk: Disk, directory: string): Promise<void> {
  await refuseMounts(disk, directory);
  await disk.removeTree(directory);
}

/** The same for what a pod wrote, which may be too large or too deep for Node to delete. */
export async function removePodData(scope: Scope, env: Env, directory: string): Promise<void> {
  await refuseMounts(env.disk, directory);
  await env.programs.run(scope, 'rm', ['-rf', '--', directory], 600_000);
}
