import type { V1Container } from '@kubernetes/client-node/dist/gen/models/V1Container.js';
import type { V1PodSpec } from '@kubernetes/client-node/dist/gen/models/V1PodSpec.js';
import type { V1PodStatus } from '@kubernetes/client-node/dist/gen/models/V1PodStatus.js';
import type { V1ObjectMeta } from '@kubernetes/client-node/dist/gen/models/V1ObjectMeta.js';

/** A client-node model as it is in JSON, where times are strings. */
export type Json<T> = T extends Date
  ? string
  : T extends object
    ? { [K in keyof T]: Json<T[K]> }
    : T;

export type PodSpec = Json<V1PodSpec>;
export type PodStatus = Json<V1PodStatus>;
export type Container = Json<V1Container>;
export type ContainerStatus = NonNullable<PodStatus['containerStatuses']>[number];
export type Probe = NonNullable<Container['livenessProbe']>;
export type LifecycleHandler = NonNullable<NonNullable<Container['lifecycle']>['preStop']>;
export type Volume = NonNullable<PodSpec['volumes']>[number];
export type Projection = NonNullable<NonNullable<Volume['projected']>['sources']>[number];

/** A pod that has been validated and has its defaults, name and UID. */
export interface Pod {
  apiVersion: 'v1';
  kind: 'Pod';
  metadata: Json<V1ObjectMeta> & { name: string; namespace: string; uid: string };
  spec: PodSpec;
  status?: PodStatus;
}

/** A pod whose fields have the right types, but that may still lack its namespace and UID. */
export interface DraftPod extends Omit<Pod, 'metadata'> {
  metadata: Json<V1ObjectMeta> & { name: string };
}
