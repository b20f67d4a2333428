import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, realpathSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';

/** The mount points at or below a directory, newest first. */
export function mountsUnder(directory: string): string[] {
  if (!existsSync('/proc/self/mounts')) return [];
  return readFileSync('/proc/self/mounts', 'utf8')
    .split('\n')
    .map((line) => line.split(' ')[1] ?? '')
    .map((path) =>
      path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8))),
    )
    .filter((path) => path === directory || path.startsWith(`${directory}/`))
    .reverse();
}

/** Unmounts first, since deleting through a bind mount would delete its source. */
export async function removeTree(directory: string): Promise<void> {
  const mounts = mountsUnder(directory);
  try {
    if (mounts.length > 0) execFileSync('umount', ['--lazy', ...mounts], { stdio: 'ignore' });
  } catch {
    // One unmount can take others with it. What counts is what is left.
  }
  const [left] = mountsUnder(directory);
  if (left) throw new Error(`${directory} was not removed, because ${left} is still mounted`);
  await rm(directory, { recursive: true, force: true, maxRetries: 3 });
}

/**
 * A new directory that is removed when the scope closes.
 * It ignores TMPDIR, which can be long: a socket's path may have only 107 bytes.
 */
export function tempDir(scope: Scope, parent = process.env.CAULK_TEST_DIR): string {
  const directory = realpathSync(mkdtempSync(parent ? join(parent, 't') : '/tmp/caulk-'));
  scope.defer(() => removeTree(directory), 'directory');
  return directory;
}
