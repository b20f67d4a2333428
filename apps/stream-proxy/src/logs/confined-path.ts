import { constants, type Stats } from 'node:fs';
import { open, readlink, realpath } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { hasCode, isWithin } from '@caulk/env';
import type { Scope } from '@caulk/scope';
import { HttpError } from '../http/errors.js';

/** Names a file without opening it, which for a device or a pipe would have effects. */
const O_PATH = 0o10000000;
const MAX_LINKS = 16;
const MAX_DEPTH = 64;

export interface Pinned {
  /** Leads to that very file until the scope closes, whatever becomes of its name. */
  path: string;
  stats: Stats;
}

/**
 * Finds a path under `root`. Pods can write there, so each step starts from the descriptor of the
 * one before, and a symlink is followed only if it stays inside. Nothing outside is touched.
 */
export async function pinWithin(scope: Scope, root: string, path: string): Promise<Pinned> {
  try {
    const real = await realpath(root);
    const top = await pin(scope, real);
    let names = namesWithin([real], join(real, path));
    for (let links = 0; links <= MAX_LINKS; links++) {
      const found = await descend(scope, top, names);
      if ('stats' in found) return found;
      const target = resolve(real, ...names.slice(0, found.depth), found.target);
      names = namesWithin([real, root], join(target, ...names.slice(found.depth + 1)));
    }
    throw new HttpError(404, 'the path has too many symlinks');
  } catch (error) {
    // EINVAL is a symlink that has just been replaced.
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ENAMETOOLONG', 'EINVAL'))
      throw new HttpError(404, 'there is no such log');
    throw error;
  }
}

function namesWithin(roots: string[], path: string): string[] {
  const root = roots.find((each) => isWithin(each, path));
  if (root === undefined) throw new HttpError(403, "the path leads out of the node's logs");
  const names = relative(root, path).split('/').filter(Boolean);
  if (names.length > MAX_DEPTH) throw new HttpError(404, 'the path is too deep');
  return names;
}

/** Stops at the first symlink. */
async function descend(
  scope: Scope,
  top: Pinned,
  names: string[],
): Promise<Pinned | { depth: number; target: string }> {
  let here = top;
  for (const [depth, name] of names.entries()) {
    const path = `${here.path}/${name}`;
    here = await pin(scope, path);
    if (here.stats.isSymbolicLink()) return { depth, target: await readlink(path) };
  }
  return here;
}

async function pin(scope: Scope, path: string): Promise<Pinned> {
  const handle = await open(path, O_PATH | constants.O_NOFOLLOW);
  scope.defer(
    () => handle.close(),
    'file',
    () => handle.fd,
  );
  scope.throwIfAborted();
  return { path: `/proc/self/fd/${handle.fd}`, stats: await handle.stat() };
}
