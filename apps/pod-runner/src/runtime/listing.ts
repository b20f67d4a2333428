import { LABEL, type Runtime } from '@caulk/cri';
import type { Container, PodSandbox } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';

/** Listing reads only the runtime's memory, so one that takes this long is frozen. */
export const LIST_TIMEOUT_MS = 10_000;

/** All that the runtime has under one pod UID. */
export interface ListedPod {
  sandboxes: PodSandbox[];
  containers: Container[];
}

export type Listing = ReadonlyMap<string, ListedPod>;

/** `removed` has the sandboxes to leave out, as it is when the answer comes. */
export async function listPods(
  { signal }: Scope,
  runtime: Runtime,
  removed?: ReadonlySet<string>,
): Promise<Listing> {
  const options = { signal, timeoutMs: LIST_TIMEOUT_MS };
  const [{ items }, listed] = await Promise.all([
    runtime.call('listPodSandbox', { filter: undefined }, options),
    runtime.call('listContainers', { filter: undefined }, options),
  ]);
  const sandboxes = items.filter(({ id }) => !removed?.has(id));
  const containers = listed.containers.filter(({ podSandboxId }) => !removed?.has(podSandboxId));
  const pods = new Map<string, ListedPod>();
  const podOf = ({ labels }: PodSandbox | Container): ListedPod => {
    const uid = labels[LABEL.podUid] ?? '';
    const pod = pods.get(uid) ?? { sandboxes: [], containers: [] };
    pods.set(uid, pod);
    return pod;
  };
  for (const sandbox of sandboxes) podOf(sandbox).sandboxes.push(sandbox);
  for (const container of containers) podOf(container).containers.push(container);
  pods.delete('');
  return pods;
}

/** By ID. It differs whenever a sandbox or container has come, gone or changed its state. */
export function statesOf(pod: ListedPod | undefined): Map<string, number> {
  const { sandboxes = [], containers = [] } = pod ?? {};
  return new Map([...sandboxes, ...containers].map(({ id, state }) => [id, state]));
}

/** The same for a whole listing, in whatever order it came. */
export function fingerprintOf(listing: Listing): string {
  return [...listing.values()]
    .flatMap((pod) => [...statesOf(pod)].map(([id, state]) => `${id.slice(0, 12)}:${state}`))
    .sort()
    .join();
}
