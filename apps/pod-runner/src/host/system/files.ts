import { lstat, readdir, readlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';

const MAX_SYMLINKS = 40;

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as NodeJS.ErrnoException | undefined)?.code ?? '');
}

/** Undefined in place of a failure with one of the codes. */
export async function ignoring<T>(work: Promise<T>, ...codes: string[]): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}

/** Undefined if the path leads nowhere. */
export function ifPresent<T>(work: Promise<T>): Promise<T | undefined> {
  return ignoring(work, 'ENOENT', 'ENOTDIR', 'ENAMETOOLONG');
}

export async function namesIn(directory: string): Promise<string[]> {
  return (await ifPresent(readdir(directory))) ?? [];
}

/**
 * What `path` comes to once its symlinks are followed as the node would follow them, where the
 * node's `/` is at `root`. The result is the node's path, and its end need not exist.
 */
export async function resolveWithin(root: string, path: string): Promise<string> {
  const rest = path.split('/');
  let resolved = '/';
  let links = 0;
  for (let name = rest.shift(); name !== undefined; name = rest.shift()) {
    const next = name === '..' ? dirname(resolved) : join(resolved, name);
    if (next === resolved || !(await ifPresent(lstat(join(root, next))))?.isSymbolicLink()) {
      resolved = next;
      continue;
    }
    if (++links > MAX_SYMLINKS) throw new Error(`${path} has a loop of symlinks`);
    const target = await readlink(join(root, next));
    if (target.startsWith('/')) resolved = '/';
    rest.unshift(...target.split('/'));
  }
  return resolved;
}

/** Where this process finds one of the node's paths. */
export async function onHost(hostRoot: string, path: string): Promise<string> {
  if (hostRoot === '/') return join('/', path);
  return join(hostRoot, await resolveWithin(hostRoot, path));
}
