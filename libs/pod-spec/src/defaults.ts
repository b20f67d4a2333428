import { POD } from './fields/pod.js';
import { fillDefaults } from './fields/shape.js';
import { parseImageReference } from './image-reference.js';
import { allContainers, everyContainer, hasPodResources, peakOf } from './pod-facts.js';
import { formatBytes, milliValue } from './quantity.js';
import type { Container, DraftPod } from './types.js';

const APPARMOR_ANNOTATION = 'container.apparmor.security.beta.kubernetes.io/';

/** A copy with the defaults of an API create filled in. */
export function withDefaults(draft: DraftPod): DraftPod {
  const pod = structuredClone(draft);
  fillDefaults(POD, pod);
  const { spec } = pod;
  spec.securityContext ??= {};
  if ((spec.terminationGracePeriodSeconds ?? 0) < 0) spec.terminationGracePeriodSeconds = 1;
  for (const volume of spec.volumes ?? []) {
    if (Object.keys(volume).length === 1) volume.emptyDir = {};
    if (volume.image) volume.image.pullPolicy ??= defaultPullPolicy(volume.image.reference ?? '');
  }
  for (const { container } of everyContainer(pod)) {
    container.imagePullPolicy ??= defaultPullPolicy(container.image ?? '');
    const resources = (container.resources ??= {});
    if (resources.limits) resources.requests = { ...resources.limits, ...resources.requests };
    for (const port of spec.hostNetwork ? (container.ports ?? []) : []) {
      port.hostPort ??= port.containerPort;
    }
    const profile = annotatedAppArmor(pod, container);
    if (profile) (container.securityContext ??= {}).appArmorProfile ??= profile;
  }
  defaultPodResources(pod);
  return pod;
}

/** A request that is left out is what the containers ask for, or else the pod's limit. */
function defaultPodResources(pod: DraftPod): void {
  const { resources } = pod.spec;
  if (!resources || !hasPodResources(pod)) return;
  const summed = (side: 'requests' | 'limits', names: RegExp): Record<string, string> =>
    Object.fromEntries(
      allContainers(pod)
        .flatMap(({ container }) => Object.keys(container.resources?.[side] ?? {}))
        .filter((name) => names.test(name) && resources.requests?.[name] === undefined)
        .map((name) => {
          const milli = peakOf(pod, (each) => milliValue(each.resources?.[side]?.[name]));
          return [name, name === 'cpu' ? `${milli}m` : formatBytes((milli + 999n) / 1000n)];
        }),
    );
  const limits = { ...summed('limits', /^hugepages-/), ...resources.limits };
  if (Object.keys(limits).length === 0) return;
  resources.requests = {
    ...limits,
    ...summed('requests', /^(cpu|memory)$/),
    ...resources.requests,
  };
  resources.limits = limits;
}

function defaultPullPolicy(image: string): string {
  const reference = parseImageReference(image);
  const latest = reference && (reference.tag ?? reference.digest ?? 'latest') === 'latest';
  return latest ? 'Always' : 'IfNotPresent';
}

/** The older way to ask for a profile, by container name, with each annotation's key. */
export function appArmorAnnotations(pod: DraftPod): { key: string; container: string }[] {
  return Object.keys(pod.metadata.annotations ?? {})
    .filter((key) => key.startsWith(APPARMOR_ANNOTATION))
    .map((key) => ({ key, container: key.slice(APPARMOR_ANNOTATION.length) }));
}

export function annotatedAppArmor(
  pod: DraftPod,
  container: Container,
): { type: string; localhostProfile?: string } | undefined {
  const value = pod.metadata.annotations?.[APPARMOR_ANNOTATION + container.name];
  if (value === 'runtime/default') return { type: 'RuntimeDefault' };
  if (value === 'unconfined') return { type: 'Unconfined' };
  const [, localhostProfile] = /^localhost\/(.+)$/.exec(value ?? '') ?? [];
  return localhostProfile === undefined ? undefined : { type: 'Localhost', localhostProfile };
}
