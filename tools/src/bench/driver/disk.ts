import { statfsSync } from 'node:fs';
import type { Scope } from '@caulk/scope';
import { runOk } from '../../lab/process.js';
import { tempDir } from '../../lab/temp-dir.js';

const ON_DISK = '/var/tmp';
const TMPFS_MAGIC = 0x01021994;

/** A new directory in which an fsync waits for a disk. */
export function diskDir(scope: Scope): string {
  if (statfsSync(ON_DISK).type === TMPFS_MAGIC) {
    throw new Error(`--disk needs ${ON_DISK} on a disk, and here it is in memory`);
  }
  return tempDir(scope, ON_DISK);
}

/** Puts a directory of the sandbox on the disk. The mount ends with the sandbox. */
export async function moveToDisk(scope: Scope, path: string): Promise<void> {
  // Private first, or each mount below it would appear a second time under its source.
  await runOk(scope, 'mount', ['--bind', '--make-private', diskDir(scope), path]);
  await runOk(scope, 'mount', ['--make-shared', path]);
}
