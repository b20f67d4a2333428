import { watch } from 'node:fs';
import { stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type Scope, Wakeup } from '@caulk/scope';
import { LogFile } from './log-file.js';

const POLL_MS = 1_000;
/** While the directory is watched, the poll is only the net under a lost event. */
const WATCHED_POLL_MS = 10_000;
/** The runtime opens the new file before it has written its last lines to the old one. */
const ROTATION_SETTLE_MS = 200;
const MAX_FILES_BEHIND = 8;

export interface LogSink {
  /** Resolves false once it wants no more. */
  write(bytes: Buffer): Promise<boolean>;
  endOfFile(): Promise<void>;
}

export interface FollowOptions {
  path: string;
  first: LogFile;
  /** Notified when `hasExited` may have changed. */
  wakeup: Wakeup;
  hasExited: () => boolean;
}

/** Copies what the file has now, up to the offset `end`. False if the sink wants no more. */
export async function drain(file: LogFile, sink: LogSink, end?: number): Promise<boolean> {
  for (;;) {
    file.scope.throwIfAborted();
    const bytes = await file.read(end);
    if (bytes.length === 0) return true;
    if (!(await sink.write(bytes))) return false;
  }
}

/**
 * Copies a log across its rotations until its container has exited. Each new file is opened as
 * soon as it appears, so a reader that has fallen behind still gets every line.
 */
export async function follow(owner: Scope, options: FollowOptions, sink: LogSink): Promise<void> {
  const { path, wakeup, hasExited } = options;
  await using scope = owner.child('log-follower');
  const files = [options.first];
  let newest = options.first;
  let looking = Promise.resolve();
  const look = async (): Promise<void> => {
    const stats = await stat(path, { bigint: true }).catch(() => undefined);
    if (!stats || stats.ino === newest.inode) return;
    if (files.length > MAX_FILES_BEHIND) {
      throw new Error(`the reader fell more than ${MAX_FILES_BEHIND} log files behind`);
    }
    const file = await LogFile.open(scope, path);
    if (file) files.push((newest = file));
    wakeup.notify();
  };
  const lookForSuccessor = (): Promise<void> => (looking = looking.then(look));
  const renamed = new Wakeup();
  const watched = watchDirectory(scope, dirname(path), (event) =>
    (event === 'rename' ? renamed : wakeup).notify(),
  );
  const pollMs = watched ? WATCHED_POLL_MS : POLL_MS;
  scope.task('log-rotation-watch', '', async (task) => {
    for (;;) {
      // The copying loop hears of a failure when it next looks.
      await lookForSuccessor().catch(wakeup.notify);
      await renamed.wait(task, pollMs);
    }
  });

  for (let file = files[0]; file; file = files[0]) {
    // Read first: whatever was written before the exit is then in the files below.
    const exited = hasExited();
    await lookForSuccessor();
    const rotated = files.length > 1;
    if (rotated && files.length === 2) await scope.sleep(ROTATION_SETTLE_MS);
    if (!(await drain(file, sink))) return;
    if (rotated || exited) {
      await sink.endOfFile();
      await files.shift()?.scope.close();
    } else {
      await wakeup.wait(scope, pollMs);
    }
  }
}

/** All followers share the process's one inotify instance, and one watch for each directory. */
function watchDirectory(
  scope: Scope,
  directory: string,
  listener: (event: string) => void,
): boolean {
  try {
    const watcher = watch(directory, listener).on('error', () => undefined);
    scope.defer(() => watcher.close(), 'watcher');
    return true;
  } catch {
    // Out of watches, or the directory has gone.
    return false;
  }
}
