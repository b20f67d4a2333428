import { unlessGone } from '@caulk/cri';
import type { Scope } from '@caulk/scope';
import type { RunState } from './state.js';
import { type ContainerView, garbageOf } from './view.js';

export async function removeContainer(
  scope: Scope,
  state: RunState,
  container: ContainerView,
): Promise<void> {
  const { context } = state;
  await context.resources.releaseContainer(state, container);
  await unlessGone(
    context.runtime.call(
      'removeContainer',
      { containerId: container.id },
      { signal: scope.signal },
    ),
  );
}

/** The runtime removes a sandbox's containers with it. */
export async function removeSandbox(scope: Scope, state: RunState, id: string): Promise<void> {
  await unlessGone(
    state.context.runtime.call('removePodSandbox', { podSandboxId: id }, { signal: scope.signal }),
  );
}

/** Frees the writable layers and the logs of a run that has finished. Its status stays. */
export async function removeAllContainers(scope: Scope, state: RunState): Promise<void> {
  for (const container of state.view.containers) await removeContainer(scope, state, container);
  state.view = { ...state.view, containers: [] };
}

export async function collectGarbage(scope: Scope, state: RunState): Promise<void> {
  const { containers, sandboxes } = garbageOf(state.view);
  for (const container of containers) await removeContainer(scope, state, container);
  for (const id of sandboxes) await removeSandbox(scope, state, id);
}
