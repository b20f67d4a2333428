import { dirname, join } from 'node:path';
import type { Env } from '@caulk/env';
import { MOUNT_TABLE, parseMountInfo } from './mount-table.js';

export interface CgroupLayout {
  version: 1 | 2;
  root: string;
  /** Every mounted tree. The runtime makes a pod's cgroup in each. */
  hierarchies: readonly string[];
  /** The tree that each controller is in. */
  controllers: ReadonlyMap<string, string>;
}

/** A machine with v1 controllers and a v2 tree beside them counts as v1, as it does for runc. */
export function readCgroupLayout({ disk }: Env, hostRoot: string): CgroupLayout {
  const root = join(hostRoot, 'sys/fs/cgroup');
  const mounts = parseMountInfo(disk.now.read(MOUNT_TABLE));
  if (mounts.findLast(({ path }) => path === root)?.type === 'cgroup2') {
    const names = disk.now.read(join(root, 'cgroup.controllers'))?.match(/\S+/g) ?? [];
    const controllers = new Map(names.map((name) => [name, root]));
    return { version: 2, root, hierarchies: [root], controllers };
  }
  const trees = mounts.filter(
    ({ path, type }) => type.startsWith('cgroup') && dirname(path) === root,
  );
  return {
    version: 1,
    root,
    hierarchies: [...new Set(trees.map(({ path }) => path))],
    controllers: new Map(
      trees.flatMap(({ path, options }) => options.map((name) => [name, path] as const)),
    ),
  };
}
