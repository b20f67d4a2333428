import { decodePod } from './decode.js';
import { withDefaults } from './defaults.js';
import { POD } from './fields/pod.js';
import { walk } from './fields/shape.js';
import { type Finding, formatPath, isError } from './findings.js';
import { CONFIG_ANNOTATION } from './static-pod.js';
import { checkSupport } from './support.js';
import type { Pod } from './types.js';

/** What a pod may refer to once there is an API server to read it from. */
const READABLE_KINDS = new Set([
  'ClusterTrustBundle',
  'ConfigMap',
  'CSIDriver',
  'PersistentVolumeClaim',
  'PodCertificateRequest',
  'ResourceClaim',
  'Secret',
  'ServiceAccount',
]);
/** Where a field that is newer than Caulk says what a volume or a variable is to hold. */
const SOURCE_FIELD = /\.(volumes\[\d+\]|sources\[\d+\]|envFrom\[\d+\]|valueFrom)\.\w+$/;
const API_SOURCE = 'api';

/** Whether the pod comes from the API server, not from a file. */
export function isScheduled({ metadata }: Pick<Pod, 'metadata'>): boolean {
  return metadata.annotations?.[CONFIG_ANNOTATION.source] === API_SOURCE;
}

/**
 * Gives a pod from the API server the form of one from a file, without its status. The server has
 * validated it, so all that can be wrong is what Caulk cannot do: `unsupported` names each such field.
 * `ignored` names the fields of a later Kubernetes, without which the pod runs as under an older kubelet.
 */
export function readScheduledPod(given: Pod): {
  pod: Pod;
  unsupported: string[];
  ignored: string[];
} {
  const { managedFields, resourceVersion, finalizers, ownerReferences, ...rest } = given.metadata;
  const metadata = {
    ...rest,
    annotations: { ...rest.annotations, [CONFIG_ANNOTATION.source]: API_SOURCE },
  };
  const whole: Pod = { apiVersion: 'v1', kind: 'Pod', metadata, spec: given.spec };
  const decoded = decodePod(whole);
  if (!decoded.pod) return { pod: whole, unsupported: decoded.findings.map(describe), ignored: [] };
  const pod = { ...withDefaults(decoded.pod), metadata };
  const readable = new Set<string>();
  walk(POD, pod, ({ field: { refersTo = '' }, path }) => {
    if (READABLE_KINDS.has(refersTo)) readable.add(formatPath(path));
  });
  const refused = checkSupport(pod).filter(
    (finding) => isError(finding) && !readable.has(formatPath(finding.path)),
  );
  const unknown = decoded.findings
    .map(({ path }) => formatPath(path))
    .filter((field) => field.startsWith('spec.'));
  // Left out, it would give the pod an empty directory or value in place of what it asked for.
  const sources = unknown.filter((field) => SOURCE_FIELD.test(field));
  return {
    pod,
    unsupported: [
      ...refused.map(describe),
      ...sources.map((field) => `${field} is not supported: Caulk does not know it`),
    ],
    ignored: unknown
      .filter((field) => !sources.includes(field))
      .map((field) => `${field} has no effect: Caulk knows the fields of Kubernetes 1.34`),
  };
}

function describe({ path, message }: Finding): string {
  return `${formatPath(path)} ${message}`;
}
