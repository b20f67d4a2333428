import { absolutePath, dnsLabel, dnsSubdomain, noBacksteps, oneWord } from '../fields/rules.js';
import {
  defaultsTo,
  harmless,
  list,
  nullable,
  object,
  oneOf,
  opaque,
  quantity,
  refused,
  required,
  string,
} from '../fields/shape.js';
import { hostPath, nfs, OTHER_SOURCES } from '../fields/volume.js';
import { exactlyOne } from '../validation/common.js';
import { type Kind, labelSelector } from './kind.js';
import type { Claim, PersistentVolume } from './types.js';

const REFUSED_SOURCES = ['csi', ...OTHER_SOURCES];

const amount = object({ storage: required(quantity) });
const noSnapshots = refused('there is nothing to copy from without a cluster');
const otherSource = refused('without a cluster a volume is a hostPath, local or nfs one');

const storage = {
  accessModes: required(
    list(oneOf('ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany', 'ReadWriteOncePod')),
  ),
  // An empty class asks for a PersistentVolume, and none at all takes a directory too.
  storageClassName: nullable(string()),
  volumeAttributesClassName: harmless(string()),
  volumeMode: defaultsTo('Filesystem', oneOf('Filesystem', 'Block')),
};

export const claimSpec = object({
  ...storage,
  dataSource: noSnapshots,
  dataSourceRef: noSnapshots,
  resources: required(object({ limits: harmless(opaque), requests: required(amount) })),
  selector: labelSelector,
  volumeName: string(dnsSubdomain),
});

export const CLAIM: Kind<Claim> = {
  apiVersion: 'v1',
  fields: { spec: required(claimSpec) },
  finish: () => [],
};

export const PERSISTENT_VOLUME: Kind<PersistentVolume> = {
  apiVersion: 'v1',
  fields: {
    spec: required(
      object({
        ...storage,
        capacity: required(amount),
        claimRef: object({
          name: required(string(dnsSubdomain)),
          namespace: defaultsTo('default', string(dnsLabel)),
          ...Object.fromEntries(
            ['apiVersion', 'kind', 'resourceVersion', 'uid'].map((name) => [
              name,
              harmless(string()),
            ]),
          ),
        }),
        hostPath,
        local: object({
          fsType: string(oneWord),
          path: required(string((path) => absolutePath(path) ?? noBacksteps(path))),
        }),
        mountOptions: list(string()),
        nfs,
        nodeAffinity: harmless(opaque),
        persistentVolumeReclaimPolicy: harmless(string()),
        ...Object.fromEntries(REFUSED_SOURCES.map((source) => [source, otherSource])),
      }),
    ),
  },
  finish({ metadata, spec }) {
    metadata.namespace = '';
    if (REFUSED_SOURCES.some((source) => source in spec)) return [];
    return exactlyOne(spec, ['hostPath', 'local', 'nfs'], ['spec']);
  },
};
