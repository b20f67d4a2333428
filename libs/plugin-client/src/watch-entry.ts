import { basename, dirname } from 'node:path';
import type { Env } from '@caulk/env';
import type { Scope } from '@caulk/scope';

/**
 * Calls `changed` when something is made, changed or removed at `path`. It is only a hint: where
 * the directory cannot be watched it stays silent, so the caller needs a timer too.
 */
export function watchEntry(scope: Scope, { disk }: Env, path: string, changed: () => void): void {
  const name = basename(path);
  try {
    disk.watch(scope, dirname(path), (entry = name) => {
      if (entry === name) changed();
    });
  } catch {
    // The directory is gone, or the machine is out of watches.
  }
}
