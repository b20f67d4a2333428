import { fieldRef, resourceFieldRef } from './downward.js';
import { dnsLabel, noBacksteps, volumeFilePath } from './rules.js';
import {
  defaultsTo,
  integer,
  list,
  nullable,
  object,
  oneOf,
  quantity,
  reference,
  refused,
  required,
  string,
} from './shape.js';

const OTHER_SOURCES = [
  'awsElasticBlockStore',
  'azureDisk',
  'azureFile',
  'cephfs',
  'cinder',
  'csi',
  'fc',
  'flexVolume',
  'flocker',
  'gcePersistentDisk',
  'gitRepo',
  'glusterfs',
  'image',
  'iscsi',
  'nfs',
  'photonPersistentDisk',
  'portworxVolume',
  'quobyte',
  'rbd',
  'scaleIO',
  'storageos',
  'vsphereVolume',
];

const otherSource = refused(
  'Caulk has no driver for it, but can use a mount of the node as a hostPath',
);

const mode = nullable(integer(0, 0o777));
const defaultMode = defaultsTo(0o644, mode);

const items = list(
  object({
    fieldRef: fieldRef('metadata.labels', 'metadata.annotations'),
    mode,
    path: required(string(volumeFilePath)),
    resourceFieldRef,
  }),
);

const medium = string((value) =>
  /^(Memory|HugePages(-\d+[KMGT]?i?)?)$/.test(value)
    ? undefined
    : 'must be Memory, HugePages or HugePages-SIZE, or be left out',
);

export const volume = object({
  name: required(string(dnsLabel)),
  downwardAPI: object({ defaultMode, items }),
  emptyDir: object({ medium, sizeLimit: quantity }),
  hostPath: object({
    path: required(string(noBacksteps)),
    type: oneOf(
      'Directory',
      'DirectoryOrCreate',
      'File',
      'FileOrCreate',
      'Socket',
      'CharDevice',
      'BlockDevice',
    ),
  }),
  projected: object({
    defaultMode,
    sources: list(
      object({
        clusterTrustBundle: reference('ClusterTrustBundle'),
        configMap: reference('ConfigMap'),
        downwardAPI: object({ items }),
        podCertificate: reference('PodCertificateRequest'),
        secret: reference('Secret'),
        serviceAccountToken: reference('ServiceAccount'),
      }),
    ),
  }),
  configMap: reference('ConfigMap'),
  ephemeral: reference('PersistentVolumeClaim'),
  persistentVolumeClaim: reference('PersistentVolumeClaim'),
  secret: reference('Secret'),
  ...Object.fromEntries(OTHER_SOURCES.map((source) => [source, otherSource])),
});
