import type { Disk, Env } from '@caulk/env';
import { mount, mountsWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';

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

async function refuseMounts(disk: Disk, directory: string): Promise<void> {
  const [mounted] = await mountsWithin(disk, directory);
  if (mounted) throw new Error(`${directory} is kept, since ${mounted} is a mount: unmount it`);
}

/** Deletes a small tree that Caulk made, beginning with `first`. It never deletes through a mount. */
export async function removeTree(
  disk: Disk,
  directory: string,
  first: string[] = [],
): Promise<void> {
  await refuseMounts(disk, directory);
  for (const path of [...first, directory]) await disk.removeTree(path);
}

/** The same for what a pod wrote, which may be too large or too deep for Node to delete. */
export async function removePodData(scope: Scope, env: Env, directory: string): Promise<void> {
  await refuseMounts(env.disk, directory);
  await env.programs.run(scope, 'rm', ['-rf', '--', directory], 600_000);
}
