import { mkdir, readdir, readFile, rmdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '@caulk/scope';
import { hasCode, ifPresent } from '../../host/system/files.js';
import type { CgroupLayout } from './layout.js';
import { type CgroupLimits, cgroupSettings } from './plan.js';

async function write(path: string, value: string): Promise<void> {
  try {
    await writeFile(path, value, { flag: 'r+' });
  } catch (error) {
    throw new Error(`the kernel refused ${value} for ${path} (${messageOf(error)})`, {
      cause: error,
    });
  }
}

/** On v2 a cgroup has a controller only if each one above it hands that down. */
async function handDown(root: string, path: string, controllers: string[]): Promise<void> {
  const parts = path.split('/').slice(0, -1);
  for (const at of parts.keys()) {
    const file = join(root, ...parts.slice(0, at + 1), 'cgroup.subtree_control');
    const enabled = (await readFile(file, 'utf8')).split(/\s+/);
    const missing = controllers.filter((name) => !enabled.includes(name));
    if (missing.length > 0) await write(file, missing.map((name) => `+${name}`).join(' '));
  }
}

/** Makes the cgroup where it has limits. The runtime makes it in the other trees. */
export async function applyCgroup(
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
    await mkdir(directory, { recursive: true });
  }
  if (layout.version === 2 && controllers.length > 0) {
    await handDown(layout.root, path, controllers);
  }
  for (const { controller, file, value } of settings) {
    await write(join(directoryOf(controller), file), value);
  }
}

async function removeWithChildren(directory: string): Promise<void> {
  try {
    await ifPresent(rmdir(directory));
  } catch (error) {
    if (!hasCode(error, 'EBUSY', 'ENOTEMPTY')) throw error;
    for (const entry of (await ifPresent(readdir(directory, { withFileTypes: true }))) ?? []) {
      if (entry.isDirectory()) await removeWithChildren(join(directory, entry.name));
    }
    await ifPresent(rmdir(directory)).catch((cause: unknown) => {
      throw new Error(`a process is still in the cgroup ${directory}: end it`, { cause });
    });
  }
}

export async function removeCgroup(layout: CgroupLayout, path: string): Promise<void> {
  for (const hierarchy of layout.hierarchies) await removeWithChildren(join(hierarchy, path));
}
