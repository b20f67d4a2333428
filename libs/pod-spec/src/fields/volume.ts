import { fieldRef, resourceFieldRef } from './downward.js';
import {
  absolutePath,
  configKey,
  dnsLabel,
  dnsSubdomain,
  noBacksteps,
  oneWord,
  trimmed,
  volumeFilePath,
} from './rules.js';
import {
  boolean,
  clusterReference,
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

export const OTHER_SOURCES = [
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

const objectName = required(string(dnsSubdomain));
const keys = {
  items: list(
    object({ key: required(string(configKey)), mode, path: required(string(volumeFilePath)) }),
  ),
  optional: boolean,
};

const medium = string((value) =>
  /^(Memory|HugePages(-\d+[KMGT]?i?)?)$/.test(value)
    ? undefined
    : 'must be Memory, HugePages or HugePages-SIZE, or be left out',
);

export const hostPath = object({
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
});

export const nfs = object({
  path: required(string(absolutePath)),
  readOnly: boolean,
  server: required(string(oneWord)),
});

export const volume = object({
  name: required(string(dnsLabel)),
  downwardAPI: object({ defaultMode, items }),
  emptyDir: object({ medium, sizeLimit: quantity }),
  hostPath,
  image: object({
    pullPolicy: oneOf('Always', 'IfNotPresent', 'Never'),
    reference: required(string(trimmed)),
  }),
  nfs,
  projected: object({
    defaultMode,
    sources: list(
      object({
        clusterTrustBundle: clusterReference('ClusterTrustBundle'),
        configMap: reference('ConfigMap', object({ ...keys, name: objectName })),
        downwardAPI: object({ items }),
        podCertificate: clusterReference('PodCertificateRequest'),
        secret: reference('Secret', object({ ...keys, name: objectName })),
        serviceAccountToken: clusterReference('ServiceAccount'),
      }),
    ),
  }),
  configMap: reference('ConfigMap', object({ ...keys, defaultMode, name: objectName })),
  csi: clusterReference('CSIDriver'),
  ephemeral: clusterReference('PersistentVolumeClaim'),
  persistentVolumeClaim: reference(
    'PersistentVolumeClaim',
    object({ claimName: objectName, readOnly: boolean }),
  ),
  secret: reference('Secret', object({ ...keys, defaultMode, secretName: objectName })),
  ...Object.fromEntries(OTHER_SOURCES.map((source) => [source, otherSource])),
});
