import { canonicalForm, digestOf } from './digest.js';
import { POD } from './fields/pod.js';
import { dnsSubdomain } from './fields/rules.js';
import { walk } from './fields/shape.js';
import { error, type Finding, quote, warning } from './findings.js';
import { allContainers, SYSTEM_PRIORITIES } from './pod-facts.js';
import type { DraftPod, Pod } from './types.js';

export const CONFIG_ANNOTATION = {
  source: 'kubernetes.io/config.source',
  hash: 'kubernetes.io/config.hash',
  seen: 'kubernetes.io/config.seen',
  mirror: 'kubernetes.io/config.mirror',
  /** Only where the manifest sets the UID, which then does not tell one edit from the next. */
  revision: 'io.caulk.revision',
  /** On a pod that keeps a kubelet's UID: the digest of the manifest that it was adopted for. */
  adopted: 'io.caulk.adopted',
  /** On a workload's pod: the workload, as `KIND/NAME`, and the digest of its template. */
  workload: 'io.caulk.workload',
  template: 'io.caulk.template',
} as const;

/** Where and when a static pod was read. */
export interface Origin {
  file: string;
  nodeName: string;
  seenAt: Date;
}

const MAX_FILE_NAME_LENGTH = 255;
const HASHED_UID_LENGTH = 32;

/** A pod from a file has no API server. Only on a `standalone` node can other files stand in. */
export function checkReferences(pod: DraftPod, standalone: boolean): Finding[] {
  const findings: Finding[] = [];
  walk(POD, pod, ({ field: { refersTo, support }, path }) => {
    if (!refersTo || (standalone && !support)) return;
    const field = path.at(-1);
    const message = standalone
      ? `needs a cluster: ${mendWithoutCluster(refersTo)}`
      : `a static pod cannot refer to a ${refersTo}: ${mendFor(refersTo, field)}`;
    findings.push(error(path, message));
  });
  if (pod.spec.ephemeralContainers) {
    const message = 'can only be added to a running pod: move them to containers';
    findings.push(error(['spec', 'ephemeralContainers'], message));
  }
  const { priority, priorityClassName } = pod.spec;
  if (priorityClassName && priority === undefined && !SYSTEM_PRIORITIES.has(priorityClassName)) {
    findings.push(
      warning(
        ['spec', 'priorityClassName'],
        'only the two system classes are known without an API server: set spec.priority',
      ),
    );
  }
  return findings;
}

export function checkStaticName(pod: DraftPod, nodeName: string): Finding[] {
  const { namespace = '', uid } = pod.metadata;
  const name = staticName(pod, nodeName);
  // The log directory is named `<namespace>_<name>_<uid>`.
  const room = MAX_FILE_NAME_LENGTH - namespace.length - (uid?.length ?? HASHED_UID_LENGTH) - 2;
  const problem =
    name.length > room ? `must be at most ${room} characters long` : dnsSubdomain(name);
  if (!problem || dnsSubdomain(pod.metadata.name)) return [];
  return [
    error(['metadata', 'name'], `with the node's name it is ${quote(name)}, which ${problem}`),
  ];
}

function mendWithoutCluster(kind: string): string {
  if (kind === 'ResourceClaim') return mendFor(kind, undefined);
  if (kind === 'ServiceAccount') return 'a pod gets no token here, so remove it';
  if (kind === 'PersistentVolumeClaim') return 'use an emptyDir, or a persistentVolumeClaim';
  return 'use a ConfigMap, a Secret or a persistentVolumeClaim';
}

function mendFor(kind: string, field: string | number | undefined): string {
  if (field === 'imagePullSecrets') return "put the credentials in the node's config.json";
  if (kind === 'ResourceClaim') return "ask for a device plugin's resource in limits";
  if (['CSIDriver', 'PersistentVolumeClaim'].includes(kind)) return 'use a hostPath or nfs volume';
  if (kind === 'ServiceAccount') return 'remove it, and mount a kubeconfig if the pod needs one';
  return 'write the values into the manifest, or use a hostPath volume';
}

/**
 * A pod that was printed by `kubectl get` has a service account and a token volume that nobody
 * wrote. They are taken out again, with a warning.
 */
export function withoutInjectedToken(draft: DraftPod): { pod: DraftPod; findings: Finding[] } {
  if (draft.metadata.resourceVersion === undefined) return { pod: draft, findings: [] };
  const pod = structuredClone(draft);
  const { spec } = pod;
  const findings: Finding[] = [];
  const message = 'was added by an API server, and is left out: the pod gets no token';
  if (spec.serviceAccountName === 'default') {
    findings.push(warning(['spec', 'serviceAccountName'], message));
    delete spec.serviceAccountName;
    delete spec.serviceAccount;
  }
  // Admission appends it. Taking only a last one keeps the other volumes' places in the file.
  const token = spec.volumes?.at(-1);
  if (spec.volumes && token?.projected && token.name.startsWith('kube-api-access-')) {
    spec.volumes.pop();
    findings.push(warning(['spec', 'volumes', spec.volumes.length], message));
    for (const { container } of allContainers(pod)) {
      container.volumeMounts &&= container.volumeMounts.filter(({ name }) => name !== token.name);
    }
  }
  return { pod, findings };
}

/** Names a valid pod as the kubelet does. What an API server once recorded on it is dropped. */
export function toStaticPod(draft: DraftPod, { file, nodeName, seenAt }: Origin): Pod {
  const { namespace = 'default', labels } = draft.metadata;
  const name = staticName(draft, nodeName);
  const annotations = ownAnnotations(draft);
  const spec = { ...draft.spec, nodeName };
  const form = canonicalForm({
    ...draft,
    metadata: { name, namespace, labels, annotations },
    spec,
  });
  const uid = draft.metadata.uid ?? digestOf('static pod 1', file, form);
  const tolerations = spec.tolerations ?? [];
  const tolerant = tolerations.some(
    ({ key, operator, effect }) =>
      !key && operator === 'Exists' && (!effect || effect === 'NoExecute'),
  );
  if (!tolerant) spec.tolerations = [...tolerations, { operator: 'Exists', effect: 'NoExecute' }];
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name,
      namespace,
      uid,
      ...(labels && { labels }),
      annotations: {
        ...annotations,
        [CONFIG_ANNOTATION.source]: 'file',
        [CONFIG_ANNOTATION.hash]: uid,
        [CONFIG_ANNOTATION.seen]: seenAt.toISOString(),
        ...(draft.metadata.uid !== undefined && { [CONFIG_ANNOTATION.revision]: digestOf(form) }),
      },
    },
    spec,
  };
}

/** Equal for two readings of one pod. A manifest that sets its own UID keeps it when edited. */
export function podDigest(pod: Pod): string {
  const metadata = { ...pod.metadata, annotations: ownAnnotations(pod) };
  return digestOf(pod.metadata.uid, canonicalForm({ ...pod, metadata }));
}

/** Whether a kubelet would give a static pod this UID, and so take it over as it is. */
export function hasKubeletUid({
  metadata: { annotations = {} },
}: {
  metadata: Pick<Pod['metadata'], 'annotations'>;
}): boolean {
  return CONFIG_ANNOTATION.adopted in annotations || CONFIG_ANNOTATION.revision in annotations;
}

/** `KIND/NAME` of the workload in the manifest directory that made the pod, if one did. */
export function workloadOf({ metadata }: Pod): string | undefined {
  return metadata.annotations?.[CONFIG_ANNOTATION.workload];
}

function staticName(pod: DraftPod, nodeName: string): string {
  return `${pod.metadata.name}-${nodeName.toLowerCase()}`;
}

export function ownAnnotations({ metadata }: DraftPod): Record<string, string> {
  const added: string[] = Object.values(CONFIG_ANNOTATION);
  return Object.fromEntries(
    Object.entries(metadata.annotations ?? {}).filter(([key]) => !added.includes(key)),
  );
}
