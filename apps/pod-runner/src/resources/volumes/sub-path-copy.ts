import { join } from 'node:path';
import type { Disk, Env, FileKind } from '@caulk/env';
import { unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import { mountTmpfs, removeTree } from '../mounts.js';
import { bind, type SubPath } from './sub-path.js';

/** It follows symlinks, as no container can write to a projected volume. */
async function copyTree(disk: Disk, from: string, to: string): Promise<FileKind> {
  const source = await disk.stat(from);
  if (source?.kind === 'file') {
    await disk.write(to, (await disk.read(from)) ?? '', source);
    return 'file';
  }
  await disk.makeDirectory(to);
  for (const { name } of await disk.list(from))
    await copyTree(disk, join(from, name), join(to, name));
  await disk.setAccess(to, source ?? { mode: 0o1777 });
  return 'directory';
}

/**
 * Binds a copy of a part of a projected volume. An update deletes the original, which would fail
 * a start that is under way, and empty a directory under a running container.
 */
export async function bindSubPathCopy(
  scope: Scope,
  env: Env,
  { volumePath, subPath, target }: SubPath,
  maxBytes: bigint,
): Promise<void> {
  const staging = `${target}.staging`;
  await env.disk.makeDirectory(staging, 0o750);
  // In memory, as it may be a Secret. The bind mount alone then keeps it.
  await mountTmpfs(scope, env, staging, `size=${maxBytes}`);
  try {
    const copy = join(staging, 'copy');
    await bind(scope, env, copy, await copyTree(env.disk, join(volumePath, subPath), copy), target);
  } finally {
    await unmountWithin(scope, env, staging);
    await removeTree(env.disk, staging);
  }
}
