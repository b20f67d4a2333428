import { join } from 'node:path';
import { type Disk, hasCode } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import { type CgroupLimits, cgroupSettings } from './cgroup-limits.js';
import type { CgroupLayout } from './cgroups.js';

async function write(disk: Disk, path: string, value: string): Promise<void> {
  try {
    await disk.write(path, value);
  } catch (error) {
    throw new Error(`the kernel refused ${value} for ${path} (${messageOf(error)})`, {
      cause: error,
    });
  }
}

/** On v2 a cgroup has a controller only if each one above it hands that down. */
async function handDown(
  disk: Disk,
  root: string,
  path: string,
  controllers: string[],
): Promise<void> {
  const parts = path.split('/').slice(0, -1);
  for (const at of parts.keys()) {
    const file = join(root, ...parts.slice(0, at + 1), 'cgroup.subtree_control');
    const enabled = String(await disk.read(file)).split(/\s+/);
    const missing = controllers.filter((name) => !enabled.includes(name));
    if (missing.length > 0) await write(disk, file, missing.map((name) => `+${name}`).join(' '));
  }
}

/** Makes the cgroup where it has limits. The runtime makes it in the other trees. */
export async function applyCgroup(
  disk: Disk,
  layout: CgroupLayout,
  path: string,
  limits: CgroupLimits,
): Promise<void> {
  // Admission has refused a pod whose limits need a controller that is missing.
  const settings = cgroupSettings(layout.version, limits).filter(({ controller }) =>
    layout.controllers.has(controller),
  );
  const directoryOf = (controller: string): string =>
    join(layout.controllers.get(controller) ?? layout.root, path);
  const controllers = [...new Set(settings.map(({ controller }) => controller))];
  for (const directory of new Set(controllers.map(directoryOf))) {
    await disk.makeDirectory(directory);
  }
  if (layout.version === 2 && controllers.length > 0) {
    await handDown(disk, layout.root, path, controllers);
  }
  for (const { controller, file, value } of settings) {
    await write(disk, join(directoryOf(controller), file), value);
  }
}

async function removeWithChildren(disk: Disk, directory: string): Promise<void> {
  try {
    await disk.remove(directory);
  } catch (error) {
    if (!hasCode(error, 'EBUSY', 'ENOTEMPTY')) throw error;
    for (const entry of await disk.list(directory)) {
      if (entry.kind === 'directory') await removeWithChildren(disk, join(directory, entry.name));
    }
    await disk.remove(directory).catch((cause: unknown) => {
      throw new Error(`a process is still in the cgroup ${directory}: end it`, { cause });
    });
  }
}

export async function removeCgroup(disk: Disk, layout: CgroupLayout, path: string): Promise<void> {
  const outcomes = await Promise.allSettled(
    layout.hierarchies.map((hierarchy) => removeWithChildren(disk, join(hierarchy, path))),
  );
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}
