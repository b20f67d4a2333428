import { dirname, join, normalize } from 'node:path';
import { type Access, type Disk, type Env, ignoring } from '@caulk/env';

const DATA_LINK = '..data';
const NEXT_DATA_LINK = '..data_tmp';

export interface ProjectedFile {
  path: string;
  content: string | Uint8Array;
  mode: number;
  /** Root if absent. */
  owner?: number | undefined;
}

function checked(path: string): string {
  if (
    path.startsWith('/') ||
    path.split('/').includes('..') ||
    /^\.\.|^\.\/?$/.test(normalize(path))
  ) {
    throw new Error(`the path ${JSON.stringify(path)} must be inside the volume`);
  }
  return normalize(path);
}

async function countFiles(disk: Disk, directory: string): Promise<number> {
  let count = 0;
  for (const { name, kind } of await disk.list(directory)) {
    count += kind === 'directory' ? await countFiles(disk, join(directory, name)) : 1;
  }
  return count;
}

async function hasExactly(
  disk: Disk,
  version: string,
  files: Map<string, ProjectedFile>,
): Promise<boolean> {
  if (!(await disk.stat(version)) || (await countFiles(disk, version)) !== files.size) return false;
  for (const [path, { content }] of files) {
    const stored = await ignoring(disk.read(join(version, path)), 'EISDIR');
    if (!stored?.equals(Buffer.from(content))) return false;
  }
  return true;
}

async function writeVersion(
  disk: Disk,
  version: string,
  files: Map<string, ProjectedFile>,
  gid: number | undefined,
): Promise<void> {
  const access = (mode: number, groupBits: number, uid?: number): Access => ({
    mode: gid === undefined ? mode : mode | groupBits,
    uid,
    gid,
  });
  const directories = new Set(['.']);
  await disk.makeDirectory(version);
  for (const [path, { content, mode, owner }] of files) {
    await disk.makeDirectory(join(version, dirname(path)));
    for (let above = dirname(path); above !== '.'; above = dirname(above)) directories.add(above);
    await disk.write(join(version, path), content, access(mode, 0o440, owner));
  }
  for (const path of directories) await disk.setAccess(join(version, path), access(0o755, 0o2000));
}

export async function isFilled(disk: Disk, directory: string): Promise<boolean> {
  return (await disk.readLink(join(directory, DATA_LINK))) !== undefined;
}

/**
 * Makes `directory` hold exactly these files. A reader sees all the old ones or all the new:
 * each name is a link through `..data`, which is swapped in one step. Programs watch for that.
 */
export async function projectFiles(
  { disk, clock, random }: Env,
  directory: string,
  list: readonly ProjectedFile[],
  fsGroup?: number,
): Promise<void> {
  const files = new Map(list.map((file) => [checked(file.path), file]));
  let version = await disk.readLink(join(directory, DATA_LINK));
  if (version === undefined || !(await hasExactly(disk, join(directory, version), files))) {
    const now = new Date(clock.now()).toISOString().slice(0, 19).replace(/\D/g, '_');
    version = `..${now}.${random.integer(2 ** 32)}`;
    const fresh = join(directory, version);
    await writeVersion(disk, fresh, files, fsGroup).catch(async (error: unknown) => {
      // Or each retry would leave another half of a version.
      await disk.removeTree(fresh);
      throw error;
    });
    await disk.remove(join(directory, NEXT_DATA_LINK));
    await disk.symlink(version, join(directory, NEXT_DATA_LINK));
    await disk.rename(join(directory, NEXT_DATA_LINK), join(directory, DATA_LINK));
  }
  const visible = new Set([...files.keys()].map((path) => path.split('/')[0] ?? path));
  for (const name of visible) {
    await ignoring(disk.symlink(join(DATA_LINK, name), join(directory, name)), 'EEXIST');
  }
  for (const { name, kind } of await disk.list(directory)) {
    // Anything else is the mount point of a volume that the pod has nested in this one.
    const isOurs = kind === 'symlink' || name.startsWith('..');
    if (isOurs && !visible.has(name) && name !== DATA_LINK && name !== version) {
      await disk.removeTree(join(directory, name));
    }
  }
}
