import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, openSync } from 'node:fs';
import type { Scope } from '@caulk/scope';

/** Not among Node's constants. It makes `open` take the lock on macOS and the BSDs. */
const O_EXLOCK = 0x20;
const HELD_BY_ANOTHER = 1;

export async function takeLock(scope: Scope, path: string, waitMs = 0): Promise<boolean> {
  const lock = scope.child('lock', path);
  let taken = false;
  try {
    taken =
      process.platform === 'linux' ? await flock(lock, path, waitMs) : openExclusively(lock, path);
    return taken;
  } finally {
    if (!taken) await lock.close();
  }
}

function openOwned(scope: Scope, path: string, flags = 0): number {
  scope.throwIfAborted();
  const descriptor = openSync(path, constants.O_CREAT | constants.O_RDWR | flags, 0o600);
  scope.defer(
    () => closeSync(descriptor),
    'file',
    () => descriptor,
  );
  return descriptor;
}

/** The lock belongs to the open file, so it stays when the `flock` program exits. */
async function flock(scope: Scope, path: string, waitMs: number): Promise<boolean> {
  const child = spawn('flock', ['-x', ...(waitMs > 0 ? ['-w', `${waitMs / 1000}`] : ['-n']), '3'], {
    stdio: ['ignore', 'ignore', 'ignore', openOwned(scope, path)],
  });
  const forget = scope.defer(() => child.kill('SIGKILL'), 'process');
  try {
    const [code] = (await once(child, 'exit', { signal: scope.signal })) as [number | null];
    forget();
    if (code === 0 || code === HELD_BY_ANOTHER) return code === 0;
    throw new Error(`flock could not lock ${path}: put it on a file system that has locks`);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
    throw new Error('the flock program is missing: install util-linux', { cause: error });
  }
}

function openExclusively(scope: Scope, path: string): boolean {
  try {
    openOwned(scope, path, O_EXLOCK | constants.O_NONBLOCK);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EAGAIN') return false;
    throw error;
  }
}
