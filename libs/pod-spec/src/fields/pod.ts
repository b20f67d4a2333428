import { DEFAULT_GRACE_SECONDS } from '../pod-facts.js';
import { amounts, container, ephemeralContainer } from './container.js';
import {
  annotationKey,
  dnsLabel,
  dnsSubdomain,
  ipAddress,
  labelValue,
  oneWord,
  podResource,
  qualifiedName,
  searchDomain,
  uid,
} from './rules.js';
import { podSecurity } from './security.js';
import {
  boolean,
  clusterReference,
  defaultsTo,
  harmless,
  integer,
  list,
  map,
  nullable,
  object,
  oneOf,
  opaque,
  quantity,
  reference,
  refused,
  required,
  string,
} from './shape.js';
import { volume } from './volume.js';

export const labels = map(qualifiedName, string(labelValue));
const anyInteger = nullable(integer(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER));

export const metadataFields = {
  annotations: map(annotationKey, string()),
  labels,
  name: required(string(dnsSubdomain)),
  namespace: defaultsTo('default', string(dnsLabel)),
  uid: string(uid),

  creationTimestamp: harmless(string()),
  deletionGracePeriodSeconds: harmless(anyInteger),
  deletionTimestamp: harmless(string()),
  finalizers: harmless(list(string())),
  generateName: harmless(string()),
  generation: harmless(anyInteger),
  managedFields: harmless(list(opaque)),
  ownerReferences: harmless(list(opaque)),
  resourceVersion: harmless(string()),
  selfLink: harmless(string()),
};

const toleration = object({
  effect: string(),
  key: string(),
  operator: string(),
  tolerationSeconds: anyInteger,
  value: string(),
});

const spec = object({
  activeDeadlineSeconds: nullable(integer(1)),
  containers: required(list(container)),
  dnsConfig: object({
    nameservers: list(string(ipAddress)),
    options: list(object({ name: required(string(oneWord)), value: string(oneWord) })),
    searches: list(string(searchDomain)),
  }),
  dnsPolicy: defaultsTo(
    'ClusterFirst',
    oneOf('ClusterFirst', 'ClusterFirstWithHostNet', 'Default', 'None'),
  ),
  ephemeralContainers: list(ephemeralContainer),
  hostAliases: list(
    object({ hostnames: list(string(dnsSubdomain)), ip: required(string(ipAddress)) }),
  ),
  hostIPC: boolean,
  hostNetwork: boolean,
  hostPID: boolean,
  hostUsers: nullable(boolean),
  hostname: string(dnsLabel),
  hostnameOverride: string(dnsSubdomain),
  imagePullSecrets: reference('Secret', list(object({ name: string() }))),
  initContainers: list(container),
  os: object({
    name: required(
      refused('Caulk runs Linux containers only', oneOf('linux', 'windows'), ['linux']),
    ),
  }),
  overhead: amounts,
  priority: nullable(integer(-(2 ** 31))),
  priorityClassName: string(dnsSubdomain),
  readinessGates: list(object({ conditionType: required(string(qualifiedName)) })),
  resourceClaims: clusterReference('ResourceClaim', list(opaque)),
  resources: object({
    claims: clusterReference('ResourceClaim', list(opaque)),
    limits: map(podResource, quantity),
    requests: map(podResource, quantity),
  }),
  restartPolicy: defaultsTo('Always', oneOf('Always', 'OnFailure', 'Never')),
  runtimeClassName: string(dnsSubdomain),
  securityContext: podSecurity,
  serviceAccount: reference('ServiceAccount', string()),
  serviceAccountName: reference('ServiceAccount', string(dnsSubdomain)),
  setHostnameAsFQDN: nullable(boolean),
  shareProcessNamespace: nullable(boolean),
  subdomain: string(dnsLabel),
  terminationGracePeriodSeconds: defaultsTo(DEFAULT_GRACE_SECONDS, anyInteger),
  volumes: list(volume),

  affinity: harmless(opaque),
  automountServiceAccountToken: harmless(nullable(boolean)),
  enableServiceLinks: harmless(defaultsTo(true, nullable(boolean))),
  nodeName: harmless(string()),
  nodeSelector: harmless(labels),
  preemptionPolicy: harmless(string()),
  schedulerName: harmless(defaultsTo('default-scheduler', string())),
  schedulingGates: harmless(list(opaque)),
  tolerations: harmless(list(toleration)),
  topologySpreadConstraints: harmless(list(opaque)),
});

/**
 * Every field of a v1 Pod, as of Kubernetes 1.34: its type, its default and what Caulk does with
 * it. A field is honoured unless it is marked otherwise.
 */
export const POD = object({
  apiVersion: required(oneOf('v1')),
  kind: required(oneOf('Pod')),
  metadata: required(object(metadataFields)),
  spec: required(spec),
  status: harmless(opaque),
});
