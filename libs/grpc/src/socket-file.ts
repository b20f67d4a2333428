import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type BigIntStats, chmodSync, renameSync, rmSync, statSync } from 'node:fs';
import { connect, type Server } from 'node:net';
import { dirname, join } from 'node:path';
import { ownSocket, type Scope } from '@caulk/scope';
import { MAX_SOCKET_PATH_BYTES } from './address.js';

const PROBE_TIMEOUT_MS = 1_000;

/**
 * Tells one socket from the next at the same path, where the inode is often reused.
 * Undefined if there is no socket there.
 */
export function socketIncarnation(path: string): string | undefined {
  let stats: BigIntStats;
  try {
    stats = statSync(path, { bigint: true });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT' || code === 'ENOTDIR' || code === 'ELOOP') return undefined;
    throw error;
  }
  // Not every file system has birth times. Unlike ctime, mtime survives chmod and rename.
  return stats.isSocket() ? `${stats.ino}-${stats.birthtimeNs || stats.mtimeNs}` : undefined;
}

/** Whether a process is listening on a Unix socket. */
export async function socketAnswers(parent: Scope, path: string): Promise<boolean> {
  await using scope = parent.child('probe', path);
  try {
    await scope.wait(once(ownSocket(scope, connect(path)), 'connect'), PROBE_TIMEOUT_MS);
    return true;
  } catch {
    scope.throwIfAborted();
    return false;
  }
}

/**
 * Listens under a hidden name and renames that into place. So the socket answers from the moment
 * it appears, and Node's own unlink at close cannot remove a successor's socket.
 */
export async function listenAtPath(
  scope: Scope,
  server: Server,
  path: string,
  mode: number | undefined,
): Promise<void> {
  const hidden = hiddenNameBeside(path);
  // Not `listen(path)`, which would read a path of digits as a port.
  await once(server.listen({ path: hidden }), 'listening', { signal: scope.signal });
  scope.throwIfAborted();
  if (mode !== undefined) chmodSync(hidden, mode);
  const incarnation = socketIncarnation(hidden);
  renameSync(hidden, path);
  scope.defer(() => {
    if (socketIncarnation(path) === incarnation) rmSync(path, { force: true });
  }, 'socket-file');
}

function hiddenNameBeside(path: string): string {
  const room = MAX_SOCKET_PATH_BYTES - Buffer.byteLength(dirname(path)) - 1;
  if (room < 2) throw new Error(`the directory of ${path} is too long for a socket: shorten it`);
  return join(dirname(path), `.${randomBytes(6).toString('hex')}`.slice(0, room));
}
