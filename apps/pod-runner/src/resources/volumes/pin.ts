import { join, relative } from 'node:path';
import { type IsolatedDisk, isWithin, resolveWithin } from '@caulk/env';

export interface PathInVolume {
  /** Where the node's `/` is, for the volume's path. */
  root: string;
  volumePath: string;
  subPath: string;
}

/** Sees to a part of the path that is missing, and pins it. `mode` is the volume's own. */
type OnMissing = (disk: IsolatedDisk, path: string, mode: number) => Promise<string>;

export const makeLikeVolume: OnMissing = async (disk, path, mode) => {
  const made = await disk.makeDirectory(path, mode);
  const pinned = await disk.pin(path);
  if (!pinned) throw new Error('it changed while it was opened');
  if (made && (await disk.stat(pinned))?.kind === 'directory')
    await disk.setAccess(pinned, { mode });
  return pinned;
};

/**
 * Pins a path inside a volume. A running container can swap any part for a symlink at any moment.
 * So symlinks are resolved first, and the result is then walked from pin to pin, following none.
 */
export async function pinInside(
  disk: IsolatedDisk,
  { root, volumePath, subPath }: PathInVolume,
  onMissing: OnMissing,
): Promise<string> {
  const volume = await resolveWithin(disk, root, volumePath);
  const resolved = await resolveWithin(disk, root, join(volume, subPath));
  if (!isWithin(volume, resolved)) throw new Error('a symlink leads it out of the volume');
  let pinned = await disk.pin(join(root, volume));
  const { mode } = (pinned && (await disk.stat(pinned))) || {};
  if (!pinned || mode === undefined) throw new Error(`${volumePath} does not exist`);
  for (const name of relative(volume, resolved).split('/').filter(Boolean)) {
    const path: string = join(pinned, name);
    pinned = (await disk.pin(path)) ?? (await onMissing(disk, path, mode));
  }
  return pinned;
}
