import { LABEL } from '@caulk/cri';
import type { Container, PodSandbox } from '@caulk/proto/cri';

/** Listing reads only the runtime's memory, so one that takes this long is frozen. */
export const LIST_TIMEOUT_MS = 10_000;

/** All that the runtime has under one pod UID. */
export interface ListedPod {
  sandboxes: PodSandbox[];
  containers: Container[];
}

export type Listing = ReadonlyMap<string, ListedPod>;

export function groupByUid(sandboxes: PodSandbox[], containers: Container[]): Listing {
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

/** Differs whenever a sandbox or container has come, gone or changed its state. */
export function fingerprintOf(sandboxes: PodSandbox[], containers: Container[]): string {
  return [...sandboxes, ...containers]
    .map(({ id, state }) => `${id}:${state}`)
    .sort()
    .join();
}
