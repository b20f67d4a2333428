import { open } from 'node:fs/promises';
import { messageOf, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { isDiskFull, type Logger } from '@caulk/service';
import type { StateFile } from '@caulk/state-file';

const BACKOFF = { firstDelayMs: 500, maxDelayMs: 5_000 };

/**
 * Returns what writes a small file that the agent must start without. On a full disk, the value
 * goes into the block that the file has, and is written properly once there is room.
 */
export function publisherOf<T>(
  scope: Scope,
  file: StateFile<T>,
  log: Logger,
): (value: T) => Promise<void> {
  const unsaved = new Wakeup();
  let latest: T;
  scope.task('wait-for-room', file.path, async (task) => {
    for (;;) {
      await unsaved.wait(task, NO_DEADLINE);
      await retry(task, BACKOFF, () => file.write(latest));
    }
  });
  return async (value) => {
    latest = value;
    try {
      await file.write(value);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
      await overwrite(file.path, file.encode(value)).catch(() =>
        log.warn(`cannot write ${file.path} yet (${messageOf(error)}): make room on that disk`),
      );
      unsaved.notify();
    }
  };
}

/** In one write and with no truncation, which would give the block away. JSON ignores the padding. */
async function overwrite(path: string, text: string): Promise<void> {
  const file = await open(path, 'r+');
  try {
    await file.write(text.padEnd((await file.stat()).size), 0);
    await file.sync();
  } finally {
    await file.close();
  }
}
