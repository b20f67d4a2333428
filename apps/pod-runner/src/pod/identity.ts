import { CRITICAL_PRIORITY, isScheduled, type Pod, priorityOf } from '@caulk/pod-spec';

export interface PodIdentity {
  uid: string;
  name: string;
  namespace: string;
}

/** What the runtime's list and status calls both say of a container. */
export interface ContainerIdentity {
  id: string;
  name: string;
  attempt: number;
}

export function identityOf({ metadata: { uid, name, namespace } }: Pod): PodIdentity {
  return { uid, name, namespace };
}

export function labelOf({ metadata }: Pod): string {
  return `${metadata.namespace}/${metadata.name}`;
}

/** Such a pod is not evicted under pressure, and may preempt others. */
export function isCritical(pod: Pod): boolean {
  return !isScheduled(pod) || priorityOf(pod) >= CRITICAL_PRIORITY;
}
