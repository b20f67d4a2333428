import { randomInt } from 'node:crypto';
import {
  chmod,
  chown,
  mkdir,
  readdir,
  readFile,
  readlink,
  rename,
  rm,
  symlink,
  writeFile,
} from 'node:fs/promises';
import { dirname, join, normalize } from 'node:path';
import { ifPresent, ignoring } from '../../host/system/files.js';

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

async function holds(version: string, files: Map<string, ProjectedFile>): Promise<boolean> {
  const entries = await ifPresent(readdir(version, { recursive: true, withFileTypes: true }));
  if (entries?.filter((entry) => entry.isFile()).length !== files.size) return false;
  for (const [path, { content }] of files) {
    const stored = await ignoring(readFile(join(version, path)), 'ENOENT', 'ENOTDIR', 'EISDIR');
    if (!stored?.equals(Buffer.from(content))) return false;
  }
  return true;
}

async function writeVersion(
  version: string,
  files: Map<string, ProjectedFile>,
  fsGroup: number | undefined,
): Promise<void> {
  const setOwnership = async (path: string, mode: number, groupBits: number): Promise<void> => {
    if (fsGroup !== undefined) await chown(path, -1, fsGroup);
    await chmod(path, fsGroup === undefined ? mode : mode | groupBits);
  };
  const directories = new Set(['.']);
  await mkdir(version);
  for (const [path, { content, mode, owner }] of files) {
    await mkdir(join(version, dirname(path)), { recursive: true });
    for (let above = dirname(path); above !== '.'; above = dirname(above)) directories.add(above);
    await writeFile(join(version, path), content, { flag: 'wx', mode: 0o600 });
    if (owner !== undefined) await chown(join(version, path), owner, -1);
    await setOwnership(join(version, path), mode, 0o440);
  }
  for (const path of directories) await setOwnership(join(version, path), 0o755, 0o2000);
}

export async function isFilled(directory: string): Promise<boolean> {
  return (await ifPresent(readlink(join(directory, DATA_LINK)))) !== undefined;
}

/**
 * Makes `directory` hold exactly these files. A reader sees all the old ones or all the new:
 * each name is a link through `..data`, which is swapped in one step. Programs watch for that.
 */
export async function projectFiles(
  directory: string,
  list: readonly ProjectedFile[],
  fsGroup?: number,
): Promise<void> {
  const files = new Map(list.map((file) => [checked(file.path), file]));
  let version = await ifPresent(readlink(join(directory, DATA_LINK)));
  if (version === undefined || !(await holds(join(directory, version), files))) {
    const now = new Date().toISOString().slice(0, 19).replace(/\D/g, '_');
    version = `..${now}.${randomInt(2 ** 32)}`;
    const fresh = join(directory, version);
    await writeVersion(fresh, files, fsGroup).catch(async (error: unknown) => {
      // Or each retry would leave another half of a version.
      await rm(fresh, { recursive: true, force: true });
      throw error;
    });
    await rm(join(directory, NEXT_DATA_LINK), { force: true });
    await symlink(version, join(directory, NEXT_DATA_LINK));
    await rename(join(directory, NEXT_DATA_LINK), join(directory, DATA_LINK));
  }
  const visible = new Set([...files.keys()].map((path) => path.split('/')[0] ?? path));
  for (const name of visible) {
    await ignoring(symlink(join(DATA_LINK, name), join(directory, name)), 'EEXIST');
  }
  for (const entry of await readdir(directory, { withFileTypes: true })) {
    const { name } = entry;
    // Anything else is the mount point of a volume that the pod has nested in this one.
    const isOurs = entry.isSymbolicLink() || name.startsWith('..');
    if (isOurs && !visible.has(name) && name !== DATA_LINK && name !== version) {
      await rm(join(directory, name), { recursive: true, force: true });
    }
  }
}
