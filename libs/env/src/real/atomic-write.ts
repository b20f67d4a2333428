import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';

// A bare descriptor costs half of what a FileHandle does.
const open = promisify(fs.open);
const close = promisify(fs.close);
const fchmod = promisify(fs.fchmod);
const fsync = promisify(fs.fsync);
const writeFile = promisify(fs.writeFile);

const OWNER_ONLY = 0o600;

export async function writeFileAtomically(
  path: string,
  content: string | Uint8Array,
  mode = OWNER_ONLY,
): Promise<void> {
  const temporary = join(dirname(path), `.${basename(path)}.${randomUUID().slice(0, 8)}.tmp`);
  try {
    const file = await open(temporary, 'wx', mode);
    try {
      // The umask may have taken from the group and the others.
      if (mode !== OWNER_ONLY) await fchmod(file, mode);
      await writeFile(file, content);
      await fsync(file);
    } finally {
      await close(file);
    }
    await fs.promises.rename(temporary, path);
  } catch (error) {
    await fs.promises.rm(temporary, { force: true });
    throw error;
  }
  await syncDirectory(dirname(path));
}

export async function syncDirectory(path: string): Promise<void> {
  const directory = await open(path, 'r');
  try {
    await fsync(directory);
  } finally {
    // Closing a directory asks nothing of its disk.
    fs.closeSync(directory);
  }
}
