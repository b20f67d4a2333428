import type { PersistentVolume, VolumeClaim } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { ApiClaim, ApiVolume } from './types.js';

const PROTECTION = 'kubernetes.io/pvc-protection';
const GID = 'pv.beta.kubernetes.io/gid';
const MOUNT_OPTIONS = 'volume.beta.kubernetes.io/mount-options';
const NO_NODE_EXPANSION = 'volume.kubernetes.io/node-expansion-not-required';
const OTHER_SOURCES = `awsElasticBlockStore azureDisk azureFile cephfs cinder fc flexVolume flocker
  gcePersistentDisk glusterfs iscsi photonPersistentDisk portworxVolume quobyte rbd scaleIO
  storageos vsphereVolume`.split(/\s+/);

interface ClaimSource {
  name: string;
  persistentVolumeClaim?: { claimName: string };
  ephemeral?: unknown;
}

export interface ClaimName {
  name: string;
  /** A generic ephemeral volume's, which the pod must own. */
  generated: boolean;
}

export function claimNameOf({ metadata, spec }: Pod, volume: string): ClaimName {
  const source = (spec.volumes as ClaimSource[] | undefined)?.find(({ name }) => name === volume);
  if (source?.ephemeral) return { name: `${metadata.name}-${volume}`, generated: true };
  const name = source?.persistentVolumeClaim?.claimName;
  if (name === undefined) throw new Error(`the pod has no volume "${volume}" that names a claim`);
  return { name, generated: false };
}

/** Why the pod cannot use the claim, in the kubelet's words and with the mend. */
export function claimRefusal(pod: Pod, claim: ApiClaim, generated: boolean): string | undefined {
  const { name, namespace = '', deletionTimestamp, finalizers, ownerReferences } = claim.metadata;
  if (deletionTimestamp && !finalizers?.includes(PROTECTION)) {
    return 'PVC is being deleted: make the claim again, or give the pod another';
  }
  const controller = ownerReferences?.find((owner) => owner.controller);
  if (generated && controller?.uid !== pod.metadata.uid) {
    return `PVC ${namespace}/${name} was not created for pod ${namespace}/${pod.metadata.name} (pod is not owner): delete that claim, or rename the volume`;
  }
  if (claim.status?.phase !== 'Bound' || !claim.spec.volumeName) {
    return `PVC is not bound: \`kubectl describe pvc -n ${namespace} ${name}\` says what it waits for`;
  }
  return undefined;
}

export function bindingRefusal(claim: ApiClaim, { metadata, spec }: ApiVolume): string | undefined {
  const { name } = metadata;
  if (!spec.claimRef) {
    return `found PV object ${name} but it has a nil pv.Spec.ClaimRef indicating it is not yet bound to the claim: check that kube-controller-manager is running`;
  }
  if (spec.claimRef.uid === claim.metadata.uid) return undefined;
  return `found PV object ${name} but its pv.Spec.ClaimRef.UID ${spec.claimRef.uid ?? ''} does not point to claim.UID ${claim.metadata.uid}: the volume is another claim's, so bind this one to a free volume`;
}

export function claimFrom({ metadata, status = {} }: ApiClaim): VolumeClaim {
  const { namespace = '', name, uid, resourceVersion = '', annotations = {} } = metadata;
  return {
    ...{ namespace, name, uid, resourceVersion },
    capacity: status.capacity?.storage,
    resizeStatus: status.allocatedResourceStatuses?.storage,
    fileSystemResizePending: status.conditions?.some(
      ({ type }) => type === 'FileSystemResizePending',
    ),
    nodeExpansionNotRequired: NO_NODE_EXPANSION in annotations,
  };
}

function sourceOf({ spec }: ApiVolume): PersistentVolume['source'] | undefined {
  if (spec.csi) return { ...spec.csi, kind: 'csi' };
  if (spec.local) return { ...spec.local, kind: 'local' };
  if (spec.nfs) return { ...spec.nfs, kind: 'nfs' };
  return spec.hostPath && { ...spec.hostPath, kind: 'hostPath' };
}

/** Undefined for a source that Caulk cannot mount. */
export function volumeFrom(volume: ApiVolume): PersistentVolume | undefined {
  const { metadata, spec } = volume;
  const source = sourceOf(volume);
  if (!source) return undefined;
  const gid = metadata.annotations?.[GID] ?? '';
  // As in the kubelet, the older annotation wins over the field, but never reaches a driver.
  const annotated = source.kind === 'csi' ? undefined : metadata.annotations?.[MOUNT_OPTIONS];
  return {
    name: metadata.name,
    source,
    volumeMode: spec.volumeMode ?? 'Filesystem',
    accessModes: spec.accessModes ?? [],
    mountOptions: annotated?.split(',').filter(Boolean) ?? spec.mountOptions ?? [],
    capacity: spec.capacity?.storage,
    gid: /^\d{1,10}$/.test(gid) ? Number(gid) : undefined,
  };
}

export function sourceRefusal({ metadata, spec }: ApiVolume): string {
  const kind = OTHER_SOURCES.find((source) => source in spec) ?? 'unknown';
  return `the PersistentVolume ${metadata.name} has the in-tree source ${kind}, which Caulk does not mount: use a PersistentVolume with a csi, local, nfs or hostPath source`;
}
