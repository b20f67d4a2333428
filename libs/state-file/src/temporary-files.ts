import { join } from 'node:path';
import type { Disk } from '@caulk/env';

/** Matches what a crash in `Disk.replace` can leave behind. */
const TEMPORARY_FILE = /^\..+\.[0-9a-f]{8}\.tmp$/;

/** Removes what writes that a crash cut short have left, of the files whose names have the prefix. */
export async function removeTemporaryFiles(
  disk: Disk,
  directory: string,
  prefix = '',
): Promise<void> {
  for (const { name } of await disk.list(directory)) {
    if (!name.startsWith(`.${prefix}`) || !TEMPORARY_FILE.test(name)) continue;
    await disk.remove(join(directory, name));
  }
}
