import type { Pod } from '@caulk/pod-spec';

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
