import { allContainers } from './pod-facts.js';
import type { ContainerStatus, Pod } from './types.js';

export function hasFinished({ status }: Pod): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

/** Those of init containers and sidecars come first, and those of ephemeral ones last. */
export function containerStatusesOf({ status }: Pod): ContainerStatus[] {
  return [
    ...(status?.initContainerStatuses ?? []),
    ...(status?.containerStatuses ?? []),
    ...(status?.ephemeralContainerStatuses ?? []),
  ];
}

/** The READY column, such as `1/2`. Sidecars count, and other init containers do not. */
export function readyCount(pod: Pod): string {
  const statuses = containerStatusesOf(pod);
  const lasting = allContainers(pod).filter(({ kind }) => kind !== 'init');
  const ready = lasting.filter(({ container }) =>
    statuses.some(({ name, ready }) => ready && name === container.name),
  );
  return `${ready.length}/${lasting.length}`;
}

/** The runtime's own ID, from a status's `containerd://ID`. */
export function runtimeIdOf(containerId: string | undefined): string | undefined {
  return containerId ? containerId.replace(/^.*:\/\//, '') : undefined;
}
