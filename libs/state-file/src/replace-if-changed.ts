import { dirname } from 'node:path';
import type { Disk } from '@caulk/env';

const OWNER_ONLY = 0o600;

/** `Disk.replace`, which needs no room on the disk for a file that has the content already. */
export async function replaceIfChanged(disk: Disk, path: string, content: string): Promise<void> {
  const isUnchanged = await holds(disk, path, Buffer.from(content)).catch(() => false);
  // The writer before may have died between its rename and its sync.
  await (isUnchanged ? disk.sync(dirname(path)) : disk.replace(path, content));
}

async function holds(disk: Disk, path: string, content: Buffer): Promise<boolean> {
  const file = await disk.stat(path);
  if (file?.kind !== 'file' || file.mode !== OWNER_ONLY || file.size !== content.length) {
    return false;
  }
  return (await disk.read(path))?.equals(content) ?? false;
}
