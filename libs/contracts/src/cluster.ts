import { defineEvent, defineKeyedSnapshot, defineRequest, defineSnapshot } from '@caulk/bus';
import type { Projection } from '@caulk/pod-spec';
import * as z from 'zod';
import { containerAmounts, pod, podIdentity, runNumber } from './pods.js';

// Requests and snapshots never reach the broker's disk, so they may carry secrets. Events do.
// A request here fails while the API server has not yet given the answer: ask again with a backoff.
const owner = 'cluster-link';

const scheduledPod = z.object({
  /**
   * Its status has only what pod-runner cannot know by itself: the phase once that is terminal,
   * and the conditions that its readiness gates name.
   */
  pod,
  /** Each names a field that Caulk cannot honour. Such a pod does not start. */
  unsupported: z.array(z.string()),
});

export type ScheduledPod = z.infer<typeof scheduledPod>;

/** The pods that are bound to this node, mirrors aside. Not ready before the first good list. */
export const scheduledPodsSnapshot = defineKeyedSnapshot({
  owner,
  name: 'scheduled-pods',
  version: 2,
  list: 'pods',
  entry: scheduledPod,
});

const podFit = z.object({
  /** Set if the Node's labels or taints rule the pod out. */
  refusal: z.object({ reason: z.string(), message: z.string() }).optional(),
  /** The Node's allocatable extended resources that no device plugin has ever served. */
  pluginlessResources: z.record(z.string(), z.number()),
  /** From the pod's status, where an earlier agent has started it. */
  startTime: z.string().optional(),
  /** The containers that have passed their startup probe, by the runtime's ID. */
  startedContainers: z.array(z.object({ id: z.string(), ready: z.boolean() })),
  /** By container, what an earlier agent had in force. Set only if a resize may be under way. */
  resourcesInForce: z.record(z.string(), containerAmounts).optional(),
});

export type PodFit = z.infer<typeof podFit>;

/** The Node object's part in admitting a scheduled pod. */
export const checkPodFit = defineRequest({
  owner,
  name: 'check-pod-fit',
  request: z.object({ podUid: z.string() }),
  reply: podFit,
});

/** The handler is absent if there is no such RuntimeClass. */
export const runtimeHandlerOf = defineRequest({
  owner,
  name: 'runtime-handler',
  request: z.object({ runtimeClassName: z.string() }),
  reply: z.object({ handler: z.string().optional() }),
});

const objectName = z.object({
  kind: z.enum(['ConfigMap', 'Secret', 'ClusterTrustBundle']),
  namespace: z.string(),
  /** For trust bundles it is `trustBundleName`, and their anchors are the text `pem`. */
  name: z.string(),
});

/** Not a record, which would drop the key `__proto__`. */
const entries = z.custom<Record<string, string>>(
  (value) =>
    typeof value === 'object' &&
    value !== null &&
    Object.values(value).every((each) => typeof each === 'string'),
  'not a map of text',
);

const objectContent = z.object({
  version: z.string(),
  /** A Secret's type, such as `kubernetes.io/dockerconfigjson`. */
  type: z.string().optional(),
  /** A ConfigMap's `data`. Only these become variables. Empty for a Secret. */
  text: entries,
  /** A ConfigMap's `binaryData`, or a Secret's `data`. */
  base64: entries,
});

/** Stands for all the bundles that a projection selects. */
export function trustBundleName({ name, signerName, labelSelector }: TrustBundleSource): string {
  return JSON.stringify({ name, signerName, labelSelector });
}

export type TrustBundleSource = Omit<NonNullable<Projection['clusterTrustBundle']>, 'path'>;
export type ObjectName = z.infer<typeof objectName>;

export function objectKey({ kind, namespace, name }: ObjectName): string {
  return `${kind} ${namespace}/${name}`;
}

export type ObjectContent = z.infer<typeof objectContent>;

/**
 * A ConfigMap or Secret that a scheduled pod names in a volume, a variable or `imagePullSecrets`.
 * It comes from a watch's copy, so it is cheap and outlasts the API server. Absent: no such object.
 */
export const readObject = defineRequest({
  owner,
  name: 'read-object',
  request: objectName,
  reply: z.object({ object: objectContent.optional() }),
});

/** Follow it to learn when to read again. An object that is missing, or unread, has no entry. */
export const objectVersionsSnapshot = defineKeyedSnapshot({
  owner,
  name: 'object-versions',
  version: 2,
  list: 'objects',
  entry: objectName.extend({ version: z.string() }),
});

/**
 * A token of the pod's service account, bound to the pod. The same one comes back until `renewAt`
 * (milliseconds since 1970), and after that for as long as it is valid and no new one can be had.
 */
export const serviceAccountToken = defineRequest({
  owner,
  name: 'service-account-token',
  request: z.object({
    podUid: z.string(),
    audience: z.string().optional(),
    expirationSeconds: z.int().positive().optional(),
  }),
  reply: z.object({ token: z.string(), renewAt: z.number(), expiresAt: z.number() }),
});

/** Those of the keys that the pod's service account has, as the API server says now. */
export const serviceAccountAnnotations = defineRequest({
  owner,
  name: 'service-account-annotations',
  request: z.object({ podUid: z.string(), keys: z.array(z.string()) }),
  reply: z.object({ annotations: entries }),
});

/**
 * The key and certificate of one `podCertificate` projection, in PEM. It fails until the signer has
 * issued one. The same ones come back until their successors are there.
 */
export const podCertificate = defineRequest({
  owner,
  name: 'pod-certificate',
  request: z.object({ podUid: z.string(), volume: z.string(), source: z.int().nonnegative() }),
  reply: z.object({ key: z.string(), chain: z.string(), renewAt: z.number() }),
});

/** `KUBERNETES_SERVICE_HOST` and the like, sorted by name. */
export const serviceVariables = defineRequest({
  owner,
  name: 'service-variables',
  request: z.object({ namespace: z.string(), enableServiceLinks: z.boolean() }),
  reply: z.object({ variables: z.array(z.object({ name: z.string(), value: z.string() })) }),
});

/**
 * The API's certificate and its key, in PEM, with `serverTLSBootstrap`. Absent until the cluster
 * has signed one, and once that has expired.
 */
export const servingCertificateSnapshot = defineSnapshot({
  owner,
  name: 'serving-certificate',
  state: z.object({ pem: z.string().optional() }),
});

const clusterUser = z.object({
  username: z.string(),
  uid: z.string().optional(),
  groups: z.array(z.string()),
  extra: z.record(z.string(), z.array(z.string())).optional(),
});

export type ClusterUser = z.infer<typeof clusterUser>;

/** A TokenReview. No user means that the token is not valid. The asker does the caching. */
export const reviewToken = defineRequest({
  owner,
  name: 'review-token',
  request: z.object({ token: z.string() }),
  reply: z.object({ user: clusterUser.optional() }),
});

/** A SubjectAccessReview of `nodes/<subresource>` for this node. The asker does the caching. */
export const reviewAccess = defineRequest({
  owner,
  name: 'review-access',
  request: z.object({ user: clusterUser, verb: z.string(), subresource: z.string() }),
  reply: z.object({ allowed: z.boolean(), reason: z.string() }),
});

// pod-runner's own, for what `kubectl describe` shows and no change of state says.

/** Something is amiss with a pod that goes on running. */
export const podWarning = defineEvent({
  owner: 'pod-runner',
  name: 'pod-warning',
  payload: z.object({
    run: runNumber.optional(),
    pod: podIdentity,
    reason: z.string(),
    message: z.string(),
  }),
});

const aboutImage = z.object({ pod: podIdentity, container: z.string(), image: z.string() });

export const imagePulling = defineEvent({
  owner: 'pod-runner',
  name: 'image-pulling',
  payload: aboutImage,
});

export const imagePulled = defineEvent({
  owner: 'pod-runner',
  name: 'image-pulled',
  payload: aboutImage.extend({ durationMs: z.number() }),
});

/** The Node has been created, or found at start. */
export const nodeRegistered = defineEvent({
  owner,
  name: 'node-registered',
  payload: z.object({ uid: z.string() }),
});

export const nodeConditionChanged = defineEvent({
  owner,
  name: 'node-condition-changed',
  payload: z.object({ type: z.string(), status: z.string(), message: z.string() }),
});

export const clientCertificateIssued = defineEvent({
  owner,
  name: 'client-certificate-issued',
  payload: z.object({ expires: z.iso.datetime() }),
});

export const servingCertificateIssued = defineEvent({
  owner,
  name: 'serving-certificate-issued',
  payload: z.object({ expires: z.iso.datetime() }),
});
