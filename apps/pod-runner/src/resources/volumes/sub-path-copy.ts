import { chmod, chown, copyFile, mkdir, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { ifPresent } from '../../host/system/files.js';
import { mountTmpfs, removeTree, unmountWithin } from '../mounts.js';
import { bindSubPath, checkSubPath, type SubPath } from './sub-path.js';

const COPY = 'copy';

/** It follows symlinks, as no container can write to a projected volume. */
async function copyTree(from: string, to: string): Promise<void> {
  const source = await ifPresent(stat(from));
  if (!source) return;
  if (source.isDirectory()) {
    await mkdir(to);
    for (const name of await readdir(from)) await copyTree(join(from, name), join(to, name));
  } else {
    await copyFile(from, to);
  }
  await chown(to, source.uid, source.gid);
  await chmod(to, source.mode & 0o7777);
}

/**
 * Binds a copy of a part of a projected volume. An update deletes the original, which would fail
 * a start that is under way, and empty a directory under a running container.
 */
export async function bindSubPathCopy(
  scope: Scope,
  { volumePath, subPath, target }: SubPath,
  maxBytes: bigint,
): Promise<void> {
  checkSubPath(subPath);
  const staging = `${target}.staging`;
  await mkdir(staging, { recursive: true, mode: 0o750 });
  // In memory, as it may be a Secret. The bind mount alone then keeps it.
  await mountTmpfs(scope, staging, `size=${maxBytes}`);
  try {
    await copyTree(join(volumePath, subPath), join(staging, COPY));
    await bindSubPath(scope, { root: '/', volumePath: staging, subPath: COPY, target });
  } finally {
    await unmountWithin(scope, staging);
    await removeTree(staging);
  }
}
