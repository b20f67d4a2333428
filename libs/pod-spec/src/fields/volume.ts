import { fieldRef, resourceFieldRef } from './downward.js';
import { absolutePath, dnsLabel, noBacksteps, oneWord, trimmed, volumeFilePath } from './rules.js';
import {
  boolean,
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
  'fc',
  'flexVolume',
  'flocker',
  'gcePersistentDisk',
  'gitRepo',
  'glusterfs',
  'iscsi',
  'photonPersistentDisk',
  'portworxVolume',
  'quobyte',
  'rbd',
  'scaleIO',
  'storageos',
  'vsphereVolume',
];

const otherSource = refused('use its CSI driver, or mount it on the node and use a hostPath');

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
  image: object({
    pullPolicy: oneOf('Always', 'IfNotPresent', 'Never'),
    reference: required(string(trimmed)),
  }),
  nfs: object({
    path: required(string(absolutePath)),
    readOnly: boolean,
    server: required(string(oneWord)),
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
  csi: reference('CSIDriver'),
  ephemeral: reference('PersistentVolumeClaim'),
  persistentVolumeClaim: reference('PersistentVolumeClaim'),
  secret: reference('Secret'),
  ...Object.fromEntries(OTHER_SOURCES.map((source) => [source, otherSource])),
});
