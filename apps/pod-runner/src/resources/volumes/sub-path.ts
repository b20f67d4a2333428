import { constants } from 'node:fs';
import { chmod, type FileHandle, mkdir, open, stat, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import type { Scope } from '@caulk/scope';
import { ifPresent, ignoring, resolveWithin } from '../../host/system/files.js';
import { isWithin, mount, removeTree, unmountWithin } from '../mounts.js';

/** Not among Node's constants. It opens a name, whatever it names, without reading it. */
const O_PATH = 0o10000000;

const through = ({ fd }: FileHandle, name = ''): string => join(`/proc/self/fd/${fd}`, name);

async function openName(scope: Scope, path: string): Promise<FileHandle> {
  const handle = await open(path, O_PATH | constants.O_NOFOLLOW);
  scope.defer(
    () => handle.close(),
    'file',
    () => handle.fd,
  );
  if ((await handle.stat()).isSymbolicLink()) throw new Error('it changed while it was opened');
  return handle;
}

/**
 * Opens a path inside a volume, and makes the directories that are missing. A running container
 * can swap any part for a symlink at any moment. So symlinks are resolved first, and the result
 * is then walked from descriptor to descriptor, following none.
 */
async function openInside(
  scope: Scope,
  root: string,
  volumePath: string,
  subPath: string,
): Promise<FileHandle> {
  const volume = await resolveWithin(root, volumePath);
  const resolved = await resolveWithin(root, join(volume, subPath));
  if (!isWithin(volume, resolved)) throw new Error('a symlink leads it out of the volume');
  let handle = await openName(scope, join(root, volume));
  const mode = (await handle.stat()).mode & 0o7777;
  for (const name of relative(volume, resolved).split('/').filter(Boolean)) {
    const path = through(handle, name);
    const existing = await ignoring(openName(scope, path), 'ENOENT');
    if (!existing) await ignoring(mkdir(path, { mode }), 'EEXIST');
    handle = existing ?? (await openName(scope, path));
    if (!existing && (await handle.stat()).isDirectory()) await chmod(through(handle), mode);
  }
  return handle;
}

export interface SubPath {
  /** Where the node's `/` is, for the volume's path. */
  root: string;
  volumePath: string;
  subPath: string;
  /** Where it is pinned, out of every container's reach, for the runtime to mount. */
  target: string;
}

export function checkSubPath(subPath: string): void {
  if (subPath.startsWith('/') || subPath.split('/').includes('..')) {
    throw new Error('it must be a relative path without ".."');
  }
}

export async function bindSubPath(
  parent: Scope,
  { root, volumePath, subPath, target }: SubPath,
): Promise<void> {
  checkSubPath(subPath);
  await using scope = parent.child('sub-path');
  const source = await openInside(scope, root, volumePath, subPath);
  const wanted = await source.stat({ bigint: true });
  const present = await ifPresent(stat(target, { bigint: true }));
  if (present?.dev === wanted.dev && present.ino === wanted.ino) return;
  if (present) {
    await unmountWithin(scope, target);
    await removeTree(target);
  }
  await mkdir(dirname(target), { recursive: true, mode: 0o750 });
  await (wanted.isDirectory() ? mkdir(target, { mode: 0o750 }) : writeFile(target, ''));
  await mount(scope, ['--bind', '/proc/self/fd/3', target], source.fd);
}
