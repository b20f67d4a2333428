import { defineRequest } from '@caulk/bus';
import * as z from 'zod';

// What volumes need of the API server. A failure's message is for the pod's status and Events.
const owner = 'cluster-link';

const textMap = z.record(z.string(), z.string());
const secretRef = z.object({ namespace: z.string(), name: z.string() });

export type SecretRef = z.infer<typeof secretRef>;

const csiSource = z.object({
  kind: z.literal('csi'),
  driver: z.string(),
  volumeHandle: z.string(),
  fsType: z.string().optional(),
  volumeAttributes: textMap.optional(),
  nodeStageSecretRef: secretRef.optional(),
  nodePublishSecretRef: secretRef.optional(),
  nodeExpandSecretRef: secretRef.optional(),
});

export type CsiSource = z.infer<typeof csiSource>;

/** A PersistentVolume's source with Kubernetes' field names. One of any other kind is refused. */
const volumeSource = z.discriminatedUnion('kind', [
  csiSource,
  z.object({ kind: z.literal('local'), path: z.string(), fsType: z.string().optional() }),
  z.object({ kind: z.literal('nfs'), server: z.string(), path: z.string() }),
  z.object({ kind: z.literal('hostPath'), path: z.string(), type: z.string().optional() }),
]);

export const persistentVolume = z.object({
  name: z.string(),
  source: volumeSource,
  volumeMode: z.enum(['Filesystem', 'Block']),
  accessModes: z.array(z.string()),
  mountOptions: z.array(z.string()),
  /** A quantity, such as `1Gi`. */
  capacity: z.string().optional(),
  /** From the annotation `pv.beta.kubernetes.io/gid`. */
  gid: z.int().nonnegative().optional(),
});

export type PersistentVolume = z.infer<typeof persistentVolume>;

export const volumeClaim = z.object({
  namespace: z.string(),
  name: z.string(),
  uid: z.string(),
  resourceVersion: z.string(),
  /** `status.capacity.storage` */
  capacity: z.string().optional(),
  /** `status.allocatedResourceStatuses.storage` */
  resizeStatus: z.string().optional(),
  /** Whether it has the condition `FileSystemResizePending`, which is all that an old resizer sets. */
  fileSystemResizePending: z.boolean().optional(),
  /** Whether it has the annotation `volume.kubernetes.io/node-expansion-not-required`. */
  nodeExpansionNotRequired: z.boolean().optional(),
});

export type VolumeClaim = z.infer<typeof volumeClaim>;

const boundClaim = z.object({ claim: volumeClaim, volume: persistentVolume });

export type BoundClaim = z.infer<typeof boundClaim>;

/**
 * The claim behind a pod's `persistentVolumeClaim` or `ephemeral` volume, and its PersistentVolume,
 * read afresh. It fails unless they are bound to each other, and this pod and node may use them.
 */
export const readVolumeClaim = defineRequest({
  owner,
  name: 'read-volume-claim',
  request: z.object({ podUid: z.string(), volume: z.string() }),
  reply: boundClaim,
});

/** To rebuild a damaged record. Absent if there is none, or if this node may no longer read it. */
export const readPersistentVolume = defineRequest({
  owner,
  name: 'read-persistent-volume',
  request: z.object({ name: z.string() }),
  reply: z.object({ volume: persistentVolume.optional() }),
});

const csiDriverSpec = z.object({
  attachRequired: z.boolean().optional(),
  podInfoOnMount: z.boolean().optional(),
  volumeLifecycleModes: z.array(z.string()).optional(),
  fsGroupPolicy: z.string().optional(),
  tokenRequests: z
    .array(z.object({ audience: z.string(), expirationSeconds: z.int().optional() }))
    .optional(),
  requiresRepublish: z.boolean().optional(),
  serviceAccountTokenInSecrets: z.boolean().optional(),
});

export type CsiDriverSpec = z.infer<typeof csiDriverSpec>;

/** From a watch's copy. Absent: the driver has no CSIDriver object. */
export const readCsiDriver = defineRequest({
  owner,
  name: 'read-csi-driver',
  request: z.object({ name: z.string() }),
  reply: z.object({ spec: csiDriverSpec.optional() }),
});

/** A Secret's data as text, read afresh. It fails if there is no such Secret. */
export const readVolumeSecret = defineRequest({
  owner,
  name: 'read-volume-secret',
  request: secretRef,
  reply: z.object({ data: textMap }),
});

/**
 * Has the server accept the volume in the Node's `volumesInUse`, and waits until the controller has
 * attached it. The volume must be in `volumes-in-use` by then. After 10 s it says what it waits for.
 */
export const awaitAttachment = defineRequest({
  owner,
  name: 'await-attachment',
  request: z.object({ driver: z.string(), volumeHandle: z.string() }),
  reply: z.discriminatedUnion('outcome', [
    z.object({ outcome: z.literal('attached'), publishContext: textMap }),
    z.object({ outcome: z.literal('waiting'), message: z.string() }),
  ]),
});

const resizeStep = z.discriminatedUnion('step', [
  /** Fails if the claim has changed since its `resourceVersion`. */
  z.object({ step: z.literal('begun') }),
  z.object({ step: z.literal('finished'), capacity: z.string() }),
  z.object({ step: z.literal('failed'), message: z.string(), infeasible: z.boolean() }),
]);

export type ResizeStep = z.infer<typeof resizeStep>;

/** Writes a step of the node's expansion into the claim's status. */
export const recordResize = defineRequest({
  owner,
  name: 'record-resize',
  request: z.object({ claim: volumeClaim, resize: resizeStep }),
  reply: z.null(),
});

/** A CSI volume's name in the Node's `volumesInUse` and `volumesAttached`. */
export function uniqueVolumeName(driver: string, volumeHandle: string): string {
  return `kubernetes.io/csi/${driver}^${volumeHandle}`;
}
