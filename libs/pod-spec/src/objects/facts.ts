import { canonicalForm, digestOf } from '../digest.js';
import type { FieldPath } from '../findings.js';
import type { Claim, ManifestObject, PodTemplate, StatefulSet, Workload } from './types.js';

export const MAX_OBJECTS = 1_000;
/** That the workloads of a directory ask for together. */
export const MAX_WORKLOAD_PODS = 1_000;
export const MAX_REPLICAS = 250;
export const NODE_PORTS = { first: 30_000, last: 32_767 };

type Named = { kind: string; metadata: { name: string; namespace: string } };

export function keyOfObject({ kind, metadata: { namespace, name } }: Named): string {
  return namespace ? `${kind} ${namespace}/${name}` : `${kind} ${name}`;
}

/** The same for as long as the object has its kind and name. */
export function uidOfObject(object: Named): string {
  return digestOf(keyOfObject(object)).replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

export function ofKind<Kind extends ManifestObject['kind']>(
  objects: readonly ManifestObject[],
  kind: Kind,
): Extract<ManifestObject, { kind: Kind }>[] {
  return objects.filter(
    (each): each is Extract<ManifestObject, { kind: Kind }> => each.kind === kind,
  );
}

export function isWorkload(object: ManifestObject): object is Workload {
  return 'spec' in object && ('template' in object.spec || 'jobTemplate' in object.spec);
}

export function templateOf(workload: Workload): { template: PodTemplate; path: FieldPath } {
  return workload.kind === 'CronJob'
    ? {
        template: workload.spec.jobTemplate.spec.template,
        path: ['spec', 'jobTemplate', 'spec', 'template'],
      }
    : { template: workload.spec.template, path: ['spec', 'template'] };
}

/** Like a static pod's UID, it stays the same through a change of format or release. */
export function templateDigest({ metadata, spec }: PodTemplate): string {
  return digestOf(
    canonicalForm({ apiVersion: 'v1', kind: 'Pod', metadata: { ...metadata, name: '' }, spec }),
  );
}

/** How many pods it has at a time, a rollout's surge aside. */
export function podCountOf(workload: Workload): number {
  if (workload.kind === 'DaemonSet') return 1;
  if (workload.kind === 'CronJob') return workload.spec.jobTemplate.spec.parallelism;
  return workload.kind === 'Job' ? workload.spec.parallelism : workload.spec.replicas;
}

export function ordinalsOf({ spec: { replicas, ordinals } }: StatefulSet): number[] {
  return Array.from({ length: replicas }, (_, index) => (ordinals?.start ?? 0) + index);
}

/** The claims of one of a StatefulSet's pods, in the order of their templates. */
export function claimsOf({ metadata: owner, spec }: StatefulSet, ordinal: number): Claim[] {
  return (spec.volumeClaimTemplates ?? []).map(({ metadata, spec: claimSpec }) => {
    const kind = 'PersistentVolumeClaim';
    const named = { name: `${metadata.name}-${owner.name}-${ordinal}`, namespace: owner.namespace };
    const labels = { ...metadata.labels, ...spec.selector.matchLabels };
    const uid = uidOfObject({ kind, metadata: named });
    return { apiVersion: 'v1', kind, metadata: { ...named, uid, labels }, spec: claimSpec };
  });
}

/** By `keyOfObject`: those that are written out, and those of the StatefulSets' templates. */
export function allClaims(objects: readonly ManifestObject[]): Map<string, Claim> {
  const made = ofKind(objects, 'StatefulSet').flatMap((set) =>
    ordinalsOf(set).flatMap((ordinal) => claimsOf(set, ordinal)),
  );
  return new Map(
    [...made, ...ofKind(objects, 'PersistentVolumeClaim')].map((each) => [keyOfObject(each), each]),
  );
}
