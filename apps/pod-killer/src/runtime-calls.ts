import type { TerminateRequest } from '@caulk/contracts';
import { type Runtime, unlessGone } from '@caulk/cri';
import { ContainerFilter, ContainerState } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';

type Target = TerminateRequest['target'];

/** The runtime never reaches SIGKILL in a call that has expired, so the call must outlast it. */
const STOP_SLACK_MS = 60_000;
const LIST_TIMEOUT_MS = 10_000;

export interface LiveContainer {
  id: string;
  name: string;
  /** False where the runtime has lost track of it, so that no hook can run in it. */
  running: boolean;
}

/** The target's containers that may have a process. */
export async function liveContainers(
  scope: Scope,
  runtime: Runtime,
  { kind, id }: Target,
): Promise<LiveContainer[]> {
  const filter = ContainerFilter.fromPartial(kind === 'sandbox' ? { podSandboxId: id } : { id });
  const options = { signal: scope.signal, timeoutMs: LIST_TIMEOUT_MS };
  const listed = await unlessGone(runtime.call('listContainers', { filter }, options));
  return (listed?.containers ?? []).flatMap(({ id, metadata, state }) => {
    const running = state === ContainerState.CONTAINER_RUNNING;
    const live = running || state === ContainerState.CONTAINER_UNKNOWN;
    return live ? [{ id, name: metadata?.name ?? '', running }] : [];
  });
}

/** Resolves when the container has exited. With 0 seconds it sends SIGKILL at once. */
export async function stopContainer(
  scope: Scope,
  runtime: Runtime,
  containerId: string,
  seconds: number,
): Promise<void> {
  const options = { signal: scope.signal, timeoutMs: seconds * 1000 + STOP_SLACK_MS };
  const request = { containerId, timeout: BigInt(seconds) };
  await unlessGone(runtime.call('stopContainer', request, options));
}

export async function isUnstarted(scope: Scope, runtime: Runtime, id: string): Promise<boolean> {
  const filter = ContainerFilter.fromPartial({
    id,
    state: { state: ContainerState.CONTAINER_CREATED },
  });
  const options = { signal: scope.signal, timeoutMs: LIST_TIMEOUT_MS };
  const listed = await unlessGone(runtime.call('listContainers', { filter }, options));
  return (listed?.containers.length ?? 0) > 0;
}

export async function stopSandbox(scope: Scope, runtime: Runtime, id: string): Promise<void> {
  await unlessGone(runtime.call('stopPodSandbox', { podSandboxId: id }, { signal: scope.signal }));
}
