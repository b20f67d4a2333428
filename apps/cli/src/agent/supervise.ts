import { backoffMs, messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import type { Logger } from '@caulk/service';
import type { Child } from './child-process.js';
import { watchForFreeze } from './watchdog.js';

const RESTART_BACKOFF = { firstDelayMs: 50, maxDelayMs: 2_000 };
/** A child that ran this long was no crash loop. */
const STEADY_MS = 5_000;

export interface Supervised extends Child {
  /** Has `listener` called at each sign of life. */
  onHeartbeat(listener: () => void): void;
  /** For a child that gives one only when it is asked. */
  askForHeartbeat?: () => void;
}

/** Starts a child in the given scope, and resolves once it serves. Ending that scope replaces it. */
type Launch = (scope: Scope) => Promise<Supervised>;

/**
 * Keeps a child running until `owner` closes, and replaces one that freezes.
 * A failure of its first start is the caller's.
 */
export async function supervise(
  owner: Scope,
  name: string,
  log: Logger,
  launch: Launch,
): Promise<void> {
  // Not a task's scope, which would close the moment that `owner` aborts, ahead of its turn.
  const scope = owner.child('supervisor', name);
  let life = scope.child('child-process', name);
  let child: Supervised | undefined = await launch(life);

  scope.task('restarter', name, async (task) => {
    for (let failures = 1; ; failures++) {
      if (child) {
        const startedAt = performance.now();
        const what = await task.wait(endOf(life, child), NO_DEADLINE);
        task.throwIfAborted();
        log.warn(`${name} ${what}, and is started again`);
        if (performance.now() - startedAt > STEADY_MS) failures = 1;
      }
      // Even SIGKILL does not end a process that is stuck in the kernel.
      await life.close().catch((error: unknown) => log.error(messageOf(error)));
      await task.sleep(backoffMs(RESTART_BACKOFF, failures));
      life = scope.child('child-process', name);
      child = await launch(life).catch((error: unknown) => {
        task.throwIfAborted();
        log.error(`${name} did not start: ${messageOf(error)}`);
        return undefined;
      });
    }
  });
}

/** Resolves to what became of the child, once it no longer serves. */
function endOf(life: Scope, child: Supervised): Promise<string> {
  return new Promise((resolve) => {
    void child.exited.then((how) => resolve(`ended (${how})`));
    life.onAbort(() => resolve(messageOf(life.reason)));
    child.onHeartbeat(
      watchForFreeze(
        life,
        child.process.pid,
        (why) => {
          child.process.kill('SIGKILL');
          resolve(`is frozen (${why})`);
        },
        child.askForHeartbeat,
      ),
    );
  });
}
