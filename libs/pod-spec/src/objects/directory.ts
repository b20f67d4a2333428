import { error, type FieldPath, type Finding, quote, under, warning } from '../findings.js';
import { nearest } from '../nearest.js';
import { allContainers, usedVolumes } from '../pod-facts.js';
import { referencesOf } from '../references.js';
import { selects } from '../selectors.js';
import type { Pod, PodSpec } from '../types.js';
import type { Findings } from '../validation/common.js';
import { bindingOf } from './binding.js';
import {
  allClaims,
  claimsOf,
  isWorkload,
  keyOfObject,
  MAX_OBJECTS,
  MAX_WORKLOAD_PODS,
  ofKind,
  ordinalsOf,
  podCountOf,
  templateOf,
} from './facts.js';
import type { Claim, Labels, ManifestObject, PodTemplate, Service, ServicePort } from './types.js';

export const POD_NAME_LABEL = 'statefulset.kubernetes.io/pod-name';
export const POD_INDEX_LABEL = 'apps.kubernetes.io/pod-index';

export interface SourceObject {
  object: ManifestObject;
  /** The file that it came from. */
  origin: string;
}

/** A finding that only the whole directory shows. */
export type Remark = Finding & { about: Pod | ManifestObject };

/** Picks one object for each kind and name, within the limits. Earlier candidates win. */
export function settleObjects(candidates: SourceObject[]): {
  objects: SourceObject[];
  remarks: Remark[];
} {
  const chosen = new Map<string, SourceObject>();
  const remarks: Remark[] = [];
  let pods = 0;
  for (const candidate of candidates) {
    const { object } = candidate;
    const key = keyOfObject(object);
    const winner = chosen.get(key);
    const count = isWorkload(object) ? podCountOf(object) : 0;
    let why: string | undefined;
    if (winner) why = `${winner.origin} has one too: remove one, or rename it`;
    else if (chosen.size === MAX_OBJECTS)
      why = `a directory may have at most ${MAX_OBJECTS} objects besides its Pods`;
    else if (pods + count > MAX_WORKLOAD_PODS)
      why = `a directory's workloads may have at most ${MAX_WORKLOAD_PODS} pods in all`;
    if (why) {
      remarks.push({
        ...error(['metadata', 'name'], `${key} is left out, as ${why}`),
        about: object,
      });
      continue;
    }
    chosen.set(key, candidate);
    pods += count;
  }
  return { objects: [...chosen.values()], remarks };
}

/** What is named and not there, and what leads nowhere. */
export function checkDirectory(pods: readonly Pod[], objects: readonly ManifestObject[]): Remark[] {
  const known = new Map<string, ManifestObject>([
    ...objects.map((each) => [keyOfObject(each), each] as const),
    ...allClaims(objects),
  ]);
  const selectable = [...pods, ...objects.flatMap(podsOf)];
  const checkClaim = (claim: Claim, path: FieldPath): Finding[] => {
    const binding = bindingOf(claim, ofKind(objects, 'PersistentVolume'), new Map(), false);
    return binding.is === 'pending' ? [error(path, binding.why)] : [];
  };
  function* check(about: Pod | ManifestObject): Findings {
    const { namespace } = about.metadata;
    if (about.kind === 'Pod') return yield* checkNames(about.spec, namespace, known);
    if (about.kind === 'Service') yield* checkService(about, selectable);
    if (about.kind === 'PersistentVolumeClaim') yield* checkClaim(about, ['spec']);
    if (about.kind === 'StatefulSet')
      yield* claimsOf(about, 0).flatMap((claim, index) =>
        checkClaim(claim, ['spec', 'volumeClaimTemplates', index, 'spec']),
      );
    if (!isWorkload(about)) return;
    const { template, path } = templateOf(about);
    yield* under(path, checkNames(template.spec, namespace, known));
  }
  return [...pods, ...objects].flatMap((about) =>
    [...check(about)].map((finding) => ({ ...finding, about })),
  );
}

/** The number that a Service's port has in a pod, if the pod has it. */
export function targetPortOf(
  { targetPort, protocol }: ServicePort,
  pod: { spec: PodSpec },
): number | undefined {
  if (typeof targetPort === 'number') return targetPort;
  return allContainers(pod)
    .flatMap(({ container }) => container.ports ?? [])
    .find((each) => each.name === targetPort && each.protocol === protocol)?.containerPort;
}

type Selectable = PodTemplate & { metadata: { namespace: string } };

export function serviceSelects({ metadata, spec }: Service, pod: Selectable): boolean {
  return (
    !!spec.selector &&
    pod.metadata.namespace === metadata.namespace &&
    selects({ matchLabels: spec.selector }, pod.metadata.labels)
  );
}

/** With the labels that a workload adds, where a user can know them. */
function podsOf(object: ManifestObject): Selectable[] {
  if (!isWorkload(object)) return [];
  const { name, namespace } = object.metadata;
  const { metadata, spec } = templateOf(object).template;
  const podWith = (labels: Labels): Selectable => ({
    metadata: { namespace, labels: { ...metadata.labels, ...labels } },
    spec,
  });
  if (object.kind === 'Job')
    return [podWith({ 'job-name': name, 'batch.kubernetes.io/job-name': name })];
  const ordinals = object.kind === 'StatefulSet' ? ordinalsOf(object) : [];
  return [
    podWith({}),
    ...ordinals.map((each) =>
      podWith({ [POD_NAME_LABEL]: `${name}-${each}`, [POD_INDEX_LABEL]: String(each) }),
    ),
  ];
}

function* checkService(service: Service, pods: readonly Selectable[]): Findings {
  const { metadata, spec } = service;
  const selected = pods.filter((pod) => serviceSelects(service, pod));
  if (selected.length === 0) {
    const mend = spec.selector
      ? `no pod in the namespace ${metadata.namespace} has all of these labels`
      : "give it a pod's labels";
    yield warning(['spec', 'selector'], `Service ${quote(metadata.name)} selects nothing: ${mend}`);
    return;
  }
  for (const [index, port] of (spec.ports ?? []).entries()) {
    if (selected.every((pod) => targetPortOf(port, pod) === undefined))
      yield warning(
        ['spec', 'ports', index, 'targetPort'],
        `no selected pod has a ${port.protocol} port named ${quote(String(port.targetPort))}`,
      );
  }
}

function* checkNames(
  spec: PodSpec,
  namespace: string,
  known: ReadonlyMap<string, ManifestObject>,
): Findings {
  const hint = (name: string, names: string[]): string | undefined => {
    const near = nearest(name, names);
    return near && `; did you mean ${quote(near)}?`;
  };
  for (const { kind, name, keys, optional, path } of referencesOf(spec)) {
    if (optional) continue;
    // An image may need no credentials, and a volume that nothing mounts is never made.
    const isIdle =
      path[1] === 'volumes' &&
      !usedVolumes({ spec }).some((each) => each === spec.volumes?.[Number(path[2])]);
    const say = isIdle || path[1] === 'imagePullSecrets' ? warning : error;
    const object = known.get(keyOfObject({ kind, metadata: { name, namespace } }));
    if (!object) {
      const kin = [...known.values()]
        .filter((each) => each.kind === kind)
        .map(({ metadata }) => metadata);
      const elsewhere = kin.find((each) => each.name === name)?.namespace;
      const mend = elsewhere
        ? `, only in ${elsewhere}`
        : (hint(
            name,
            kin.map((each) => each.name),
          ) ?? ': add it');
      yield say(path, `no file has a ${kind} ${quote(name)} in the namespace ${namespace}${mend}`);
    } else if (object.kind === 'ConfigMap' || object.kind === 'Secret') {
      const files = object.kind === 'ConfigMap' && path[1] === 'volumes' ? object.binaryData : {};
      const present = Object.keys({ ...object.data, ...files });
      for (const key of keys.filter((each) => !present.includes(each)))
        yield say(
          path,
          `${kind} ${quote(name)} has no key ${quote(key)}${hint(key, present) ?? ''}`,
        );
    }
  }
}
