import { dirname, join, relative } from 'node:path';
import { type Env, type FileKind, type IsolatedDisk, isWithin, resolveWithin } from '@caulk/env';
import { mount, unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';

export interface SubPath {
  /** Where the node's `/` is, for the volume's path. */
  root: string;
  volumePath: string;
  subPath: string;
  /** Where it is bound, out of every container's reach, for the runtime to mount. */
  target: string;
}

/**
 * Pins a path inside a volume, and makes the directories that are missing. A running container
 * can swap any part for a symlink at any moment. So symlinks are resolved first, and the result
 * is then walked from pin to pin, following none.
 */
async function pinInside(
  disk: IsolatedDisk,
  { root, volumePath, subPath }: SubPath,
): Promise<string> {
  const volume = await resolveWithin(disk, root, volumePath);
  const resolved = await resolveWithin(disk, root, join(volume, subPath));
  if (!isWithin(volume, resolved)) throw new Error('a symlink leads it out of the volume');
  let pinned = await disk.pin(join(root, volume));
  const { mode } = (pinned && (await disk.stat(pinned))) || {};
  if (!pinned || mode === undefined) throw new Error(`${volumePath} does not exist`);
  for (const name of relative(volume, resolved).split('/').filter(Boolean)) {
    const path: string = join(pinned, name);
    const existing: string | undefined = await disk.pin(path);
    const made = !existing && (await disk.makeDirectory(path, mode));
    pinned = existing ?? (await disk.pin(path));
    if (!pinned) throw new Error('it changed while it was opened');
    if (made && (await disk.stat(pinned))?.kind === 'directory')
      await disk.setAccess(pinned, { mode });
  }
  return pinned;
}

/** `source` is a path that no container can change. */
export async function bind(
  scope: Scope,
  env: Env,
  source: string,
  kind: FileKind | undefined,
  target: string,
): Promise<void> {
  const { disk } = env;
  await unmountWithin(scope, env, target);
  await disk.remove(target);
  await disk.makeDirectory(kind === 'directory' ? target : dirname(target), 0o750);
  if (kind !== 'directory') await disk.write(target, '');
  await mount(scope, env, ['--bind', source, target]);
}

export async function bindSubPath(
  scope: Scope,
  env: Env,
  isolated: IsolatedDisk,
  part: SubPath,
): Promise<void> {
  const source = await pinInside(isolated, part);
  const wanted = await isolated.stat(source);
  if ((await isolated.stat(part.target))?.identity === wanted?.identity) return;
  await bind(scope, env, source, wanted?.kind, part.target);
}
