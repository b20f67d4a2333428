import { isUnreachable } from '@caulk/cri';
import { runHook } from '@caulk/pod-actions';
import type { Container } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { awaitingPostStart } from './members.js';
import { actionTargetOf, announceUnhealthy } from './probes.js';
import type { RunState } from './state.js';

const RUNTIME_RETRY_MS = 500;

/** The hook stays due if the end of the agent or the runtime cuts it off, and so is run again. */
export async function runPostStart(
  owner: Scope,
  state: RunState,
  container: Container,
  id: string,
): Promise<void> {
  const { name, lifecycle } = container;
  await using scope = owner.child('post-start', name);
  scope.task('exit-watch', '', async (task) => {
    await state.until(task, () => !awaitingPostStart(state.record));
    scope.end();
  });
  try {
    await runHook(scope, lifecycle?.postStart ?? {}, actionTargetOf(state, container, id));
  } catch (error) {
    if (scope.aborted) return;
    if (isUnreachable(error)) {
      await owner.sleep(RUNTIME_RETRY_MS);
      return;
    }
    announceUnhealthy(state, { container: name, containerId: id }, 'postStart', messageOf(error));
    const stop = state.stopFor('FailedPostStartHook');
    state.updateSlot(name, { kill: { ...stop, restart: false } });
  }
  state.update({ postStartDue: undefined });
  await state.file.trySave(owner);
}
