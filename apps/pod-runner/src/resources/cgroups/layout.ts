import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { readMounts } from '../mounts.js';

export interface CgroupLayout {
  version: 1 | 2;
  root: string;
  /** Every mounted tree. The runtime makes a pod's cgroup in each. */
  hierarchies: readonly string[];
  /** The tree that each controller is in. */
  controllers: ReadonlyMap<string, string>;
}

/** A machine with v1 controllers and a v2 tree beside them counts as v1, as it does for runc. */
export async function readCgroupLayout(hostRoot: string): Promise<CgroupLayout> {
  const root = join(hostRoot, 'sys/fs/cgroup');
  const mounts = await readMounts();
  if (mounts.findLast(({ path }) => path === root)?.type === 'cgroup2') {
    const names = (await readFile(join(root, 'cgroup.controllers'), 'utf8')).match(/\S+/g) ?? [];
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
