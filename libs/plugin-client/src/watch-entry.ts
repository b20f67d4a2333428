import { watch } from 'node:fs';
import { basename, dirname } from 'node:path';
import type { Scope } from '@caulk/scope';

/**
 * Calls `changed` when something is made, removed or renamed at `path`. It is only a hint: where
 * the directory cannot be watched it stays silent, so the caller needs a timer too.
 */
export function watchEntry(scope: Scope, path: string, changed: () => void): void {
  const name = basename(path);
  try {
    const watcher = watch(dirname(path), (event, entry) => {
      if (!scope.aborted && event === 'rename' && (entry ?? name) === name) changed();
    });
    watcher.on('error', () => undefined);
    scope.defer(() => watcher.close(), 'watcher');
  } catch {
    // The directory is gone, or the machine is out of watches.
  }
}
