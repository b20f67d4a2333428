import { basename, dirname, join } from 'node:path';
import { type Disk, type Env, ignoring } from '@caulk/env';
import { mountsWithin, unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { PodPaths } from '../../pod/paths.js';
import { removePodData, removeTree } from '../mounts.js';
import type { Kept } from '../resource.js';
import { OWN_PLUGINS } from './places.js';

/** What the kubelet keeps in the directory of a CSI volume, beside the mount point. */
const CSI_FILES = ['mount', 'vol_data.json'];

/** Memory is always freed, and with it the Secrets. A driver's mount is left to the driver. */
export async function releaseVolumes(
  scope: Scope,
  env: Env,
  paths: PodPaths,
  kept: Kept,
): Promise<void> {
  const { disk } = env;
  const present = (await disk.list(paths.directory)).map(({ name }) => join(paths.directory, name));
  if (!present.includes(paths.volumes) && !present.includes(paths.subPaths)) return;
  const plugins = (await disk.list(paths.volumes)).map(({ name }) => name);
  await unmountWithin(scope, env, paths.subPaths);
  for (const plugin of plugins.filter((name) => OWN_PLUGINS.includes(name))) {
    await unmountWithin(scope, env, join(paths.volumes, plugin));
  }
  if (kept === 'data and logs') return;

  // First, so that a volume that is half deleted is not taken for ready.
  await removeTree(disk, paths.plugins);
  await removeTree(disk, paths.subPaths);
  for (const plugin of plugins) {
    for (const { name } of await disk.list(join(paths.volumes, plugin))) {
      const volume = paths.volume(plugin, name);
      if (OWN_PLUGINS.includes(plugin))
        await disk.remove(volume).catch(() => removePodData(scope, env, volume));
      else await removeIfUnpublished(disk, volume);
    }
    await ignoring(disk.remove(join(paths.volumes, plugin)), 'ENOTEMPTY');
  }
  await ignoring(disk.remove(paths.volumes), 'ENOTEMPTY');
}

/** It deletes none of the volume's files, even where a driver has put them there without a mount. */
async function removeIfUnpublished(disk: Disk, volume: string): Promise<void> {
  if ((await mountsWithin(disk, volume)).length > 0) return;
  const isCsi = basename(dirname(volume)) === 'kubernetes.io~csi';
  if (isCsi && (await disk.list(join(volume, 'mount'))).length > 0) return;
  for (const name of isCsi ? CSI_FILES : []) await disk.remove(join(volume, name));
  await ignoring(disk.remove(volume), 'ENOTEMPTY');
}
