import { dirname, join } from 'node:path';
import type { Disk } from './disk.js';

const MAX_SYMLINKS = 40;

type Links = Pick<Disk, 'readLink'>;

export function isWithin(directory: string, path: string): boolean {
  return path === directory || path.startsWith(directory === '/' ? '/' : `${directory}/`);
}

/**
 * What `path` comes to once its symlinks are followed as the node would follow them, where the
 * node's `/` is at `root`. The result is the node's path, and its end need not exist.
 */
export async function resolveWithin(disk: Links, root: string, path: string): Promise<string> {
  const rest = path.split('/');
  let resolved = '/';
  let links = 0;
  for (let name = rest.shift(); name !== undefined; name = rest.shift()) {
    const next = name === '..' ? dirname(resolved) : join(resolved, name);
    const target = next === resolved ? undefined : await disk.readLink(join(root, next));
    if (target === undefined) {
      resolved = next;
      continue;
    }
    if (++links > MAX_SYMLINKS) throw new Error(`${path} has a loop of symlinks`);
    if (target.startsWith('/')) resolved = '/';
    rest.unshift(...target.split('/'));
  }
  return resolved;
}

/** Where this process finds one of the node's paths. */
export async function onHost(disk: Links, hostRoot: string, path: string): Promise<string> {
  if (hostRoot === '/') return join('/', path);
  return join(hostRoot, await resolveWithin(disk, hostRoot, path));
}
