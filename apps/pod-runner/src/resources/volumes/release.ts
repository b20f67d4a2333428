import { join } from 'node:path';
import { type Disk, type Env, ignoring } from '@caulk/env';
import { mountsWithin, unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { PodPaths } from '../../pod/paths.js';
import { removePodData, removeTree } from '../mounts.js';
import type { Kept } from '../resource.js';
import { OWN_PLUGINS } from './places.js';

/** Memory is always freed, and with it the Secrets. `unmountOthers` is for volume-manager's. */
export async function releaseVolumes(
  scope: Scope,
  env: Env,
  paths: PodPaths,
  kept: Kept,
  unmountOthers: () => Promise<void>,
): Promise<void> {
  const { disk } = env;
  const present = (await disk.list(paths.directory)).map(({ name }) => join(paths.directory, name));
  if (!present.includes(paths.volumes) && !present.includes(paths.subPaths)) return unmountOthers();
  const plugins = (await disk.list(paths.volumes)).map(({ name }) => name);
  await unmountWithin(scope, env, paths.subPaths);
  for (const plugin of plugins.filter((name) => OWN_PLUGINS.includes(name))) {
    await unmountWithin(scope, env, join(paths.volumes, plugin));
  }
  await unmountOthers();
  if (kept === 'data and logs') return;

  // First, so that a volume that is half deleted is not taken for ready.
  await removeTree(disk, paths.plugins);
  await removeTree(disk, paths.subPaths);
  for (const plugin of plugins) {
    for (const { name } of await disk.list(join(paths.volumes, plugin))) {
      const volume = paths.volume(plugin, name);
      if (OWN_PLUGINS.includes(plugin))
        await disk.remove(volume).catch(() => removePodData(scope, env, volume));
      else await removeIfUnmounted(disk, volume);
    }
    await ignoring(disk.remove(join(paths.volumes, plugin)), 'ENOTEMPTY');
  }
  await ignoring(disk.remove(paths.volumes), 'ENOTEMPTY');
}

/** What one of a kubelet's own plugins has left. It deletes none of the volume's files. */
async function removeIfUnmounted(disk: Disk, volume: string): Promise<void> {
  if ((await mountsWithin(disk, volume)).length > 0) return;
  await ignoring(disk.remove(volume), 'ENOTEMPTY');
}
