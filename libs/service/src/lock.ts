import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { messageOf, type Scope } from '@caulk/scope';
import { removeTemporaryFiles } from '@caulk/state-file';
import { isDiskFull } from './full-disk.js';
import { caulkDirOf, stateDirOf } from './paths.js';

/** A predecessor that was just told to stop may still be letting go. */
const LOCK_WAIT_MS = 2_000;

export function lockFileOf(rootDir: string, name: string): string {
  return join(stateDirOf(rootDir, name), 'lock');
}

/** Whether a process holds the lock of `name`. It makes nothing. */
export async function isRunning(
  parent: Scope,
  { disk }: Env,
  rootDir: string,
  name: string,
): Promise<boolean> {
  await using scope = parent.child('lock-check', name);
  const file = lockFileOf(rootDir, name);
  return (await disk.stat(file)) !== undefined && !(await disk.lock(scope, file));
}

/** Makes sure that this is the only `name` in the root directory. Returns its state directory. */
export async function claimStateDir(
  scope: Scope,
  { disk }: Env,
  rootDir: string,
  name: string,
): Promise<string> {
  const stateDir = stateDirOf(rootDir, name);
  try {
    await disk.makeDirectory(rootDir, 0o750);
    await disk.makeDirectory(caulkDirOf(rootDir), 0o700);
    await disk.makeDirectory(stateDir, 0o700);
  } catch (error) {
    const mend = isDiskFull(error)
      ? 'the first start needs room on that disk'
      : 'run as root, or give a --root-dir that you can write to';
    throw new Error(`cannot make ${stateDir} (${messageOf(error)}): ${mend}`, { cause: error });
  }
  if (!(await disk.lock(scope, lockFileOf(rootDir, name), LOCK_WAIT_MS))) {
    throw new Error(
      `another Caulk ${name} is running in ${rootDir}: stop it, or give this one another --root-dir`,
    );
  }
  await removeTemporaryFiles(disk, stateDir);
  return stateDir;
}
