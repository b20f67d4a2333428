import { hash } from 'node:crypto';
import type { PersistentVolume } from '@caulk/contracts';
import { everyContainer, type Pod, type Volume } from '@caulk/pod-spec';

export function isExternal({ persistentVolumeClaim, ephemeral, csi, nfs }: Volume): boolean {
  return (persistentVolumeClaim ?? ephemeral ?? csi ?? nfs) !== undefined;
}

/** A CSI or NFS volume that is written into the pod, in the form of a persistent one. */
export function inlineVolume(
  { metadata }: Pod,
  { name, csi, nfs }: Volume,
): PersistentVolume | undefined {
  const common = {
    name,
    volumeMode: 'Filesystem' as const,
    accessModes: ['ReadWriteOnce'],
    mountOptions: [],
  };
  if (nfs) return { ...common, source: { kind: 'nfs', server: nfs.server, path: nfs.path } };
  if (!csi) return undefined;
  const { driver, fsType, volumeAttributes } = csi;
  const secret = csi.nodePublishSecretRef?.name;
  const source = {
    kind: 'csi' as const,
    driver,
    volumeHandle: `csi-${hash('sha256', metadata.uid + name)}`,
    fsType,
    volumeAttributes,
    nodePublishSecretRef: secret ? { namespace: metadata.namespace, name: secret } : undefined,
  };
  return { ...common, source };
}

export function modeMismatch(
  pod: Pod,
  name: string,
  { volumeMode, source }: PersistentVolume,
): string | undefined {
  const isBlock = volumeMode === 'Block';
  if (isBlock && source.kind === 'hostPath')
    return 'a hostPath cannot have volumeMode Block: use a local volume';
  const wrongField = isBlock ? 'volumeMounts' : 'volumeDevices';
  const isMisused = everyContainer(pod).some(({ container }) =>
    container[wrongField]?.some((each) => each.name === name),
  );
  return isMisused
    ? `volume ${name} has volumeMode ${volumeMode}, but is specified in ${wrongField}`
    : undefined;
}
