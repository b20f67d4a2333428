import { messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import type { Logger } from '@caulk/service';
import type { Child } from './child-process.js';

const FIRST_RESTART_MS = 50;
const LAST_RESTART_MS = 2_000;
/** A child that ran this long was no crash loop. */
const STEADY_MS = 5_000;

/** Starts a child in the given scope, and resolves once it serves. */
type Launch = (scope: Scope) => Promise<Child>;

/** Keeps a child running until `owner` closes. A failure of its first start is the caller's. */
export async function supervise(
  owner: Scope,
  name: string,
  log: Logger,
  launch: Launch,
): Promise<void> {
  // Not a task's scope, which would close the moment that `owner` aborts, ahead of its turn.
  const scope = owner.child('supervisor', name);
  let life = scope.child('child-process', name);
  let child: Child | undefined = await launch(life);

  scope.task('restarter', name, async (task) => {
    for (let delayMs = FIRST_RESTART_MS; ; delayMs = Math.min(delayMs * 2, LAST_RESTART_MS)) {
      if (child) {
        const startedAt = performance.now();
        const how = await task.wait(child.exited, NO_DEADLINE);
        log.warn(`${name} ended (${how}), and is started again`);
        if (performance.now() - startedAt > STEADY_MS) delayMs = FIRST_RESTART_MS;
      }
      await life.close();
      await task.sleep(delayMs);
      life = scope.child('child-process', name);
      child = await launch(life).catch((error: unknown) => {
        task.throwIfAborted();
        log.error(`${name} did not start: ${messageOf(error)}`);
        return undefined;
      });
    }
  });
}
