import { basename, join } from 'node:path';
import type { Service } from '@caulk/service';
import { PodPaths } from '../pod/paths.js';
import { removeTree } from './mounts.js';
import type { PodResource, ResourceContext } from './resource.js';

/** An empty file in a pod's directory. What lacks it may be a kubelet's, and is not swept. */
const MARK = 'managed-by-caulk';

export function directory({ service }: ResourceContext): PodResource {
  const {
    env: { disk },
    config,
  } = service;
  return {
    prepare: (_scope, { pod }) => markAsManaged(service, pod.metadata.uid),

    async release(_scope, uid, kept) {
      if (kept !== 'nothing') return;
      const paths = new PodPaths(config, uid);
      const held = (await disk.list(paths.directory)).map(({ name }) =>
        join(paths.directory, name),
      );
      const others = held.filter((path) => basename(path) !== MARK && path !== paths.volumes);
      // A kubelet's own plugin still has a volume here. The sweep comes back for the rest.
      if (held.includes(paths.volumes) && (await disk.list(paths.volumes)).length > 0) {
        for (const path of others) await removeTree(disk, path);
      } else {
        await removeTree(disk, paths.directory, others);
      }
    },

    async holders() {
      const pods = join(config.rootDir, 'pods');
      const entries = (await disk.list(pods)).filter(({ kind }) => kind === 'directory');
      return entries.map(({ name }) => ({ uid: name, kind: 'directory', path: join(pods, name) }));
    },
  };
}

export async function markAsManaged(
  { env: { disk }, config }: Service,
  uid: string,
): Promise<void> {
  const path = new PodPaths(config, uid).directory;
  await disk.makeDirectory(path, 0o750);
  await disk.write(join(path, MARK), '');
}

/** An empty directory counts: a crash can come between the directory and its mark. */
export async function isManaged({ env: { disk }, config }: Service, uid: string): Promise<boolean> {
  const path = new PodPaths(config, uid).directory;
  const names = (await disk.list(path)).map(({ name }) => name);
  return names.length > 0 ? names.includes(MARK) : (await disk.stat(path)) !== undefined;
}

/** Format 1 had the mark in the state directory, as `on-node/UID.json`. */
export async function migrateMarks({ env: { disk }, config, stateDir }: Service): Promise<void> {
  for (const { name } of await disk.list(join(stateDir, 'on-node'))) {
    if (!name.endsWith('.json')) continue;
    const path = new PodPaths(config, basename(name, '.json')).directory;
    await disk.makeDirectory(path, 0o750);
    await disk.replace(join(path, MARK), '');
  }
  await disk.removeTree(join(stateDir, 'on-node'));
}
