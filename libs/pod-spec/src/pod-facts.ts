import { milliValue, wholeValue } from './quantity.js';
import type { Container, Pod, Volume } from './types.js';

export type ContainerKind = 'init' | 'sidecar' | 'app';
export type QosClass = 'Guaranteed' | 'Burstable' | 'BestEffort';

export interface PodContainer<Kind = ContainerKind> {
  container: Container;
  kind: Kind;
}

export type AnyContainerKind = ContainerKind | 'ephemeral';

export const DEFAULT_GRACE_SECONDS = 30;

/** A pod at or above this priority is critical. */
export const CRITICAL_PRIORITY = 2_000_000_000;

export const SYSTEM_PRIORITIES: ReadonlyMap<string, number> = new Map([
  ['system-cluster-critical', CRITICAL_PRIORITY],
  ['system-node-critical', CRITICAL_PRIORITY + 1000],
]);

/** Init containers and sidecars as written, then the app containers: the order of starting. */
export function allContainers({ spec }: Pick<Pod, 'spec'>): PodContainer[] {
  return [
    ...(spec.initContainers ?? []).map((container): PodContainer => ({
      container,
      kind: container.restartPolicy === 'Always' ? 'sidecar' : 'init',
    })),
    ...spec.containers.map((container): PodContainer => ({ container, kind: 'app' })),
  ];
}

/** Also the ephemeral ones, which come last. They have no part in a pod's needs or its phase. */
export function everyContainer(pod: Pick<Pod, 'spec'>): PodContainer<AnyContainerKind>[] {
  const ephemeral = pod.spec.ephemeralContainers ?? [];
  return [
    ...allContainers(pod),
    ...ephemeral.map((container) => ({ container, kind: 'ephemeral' as const })),
  ];
}

/** A container's own policy beats its pod's. */
export function restartPolicyOf(pod: Pod, name: string): string {
  const own = everyContainer(pod).find(({ container }) => container.name === name);
  if (own?.kind === 'ephemeral') return 'Never';
  return own?.container.restartPolicy ?? pod.spec.restartPolicy ?? 'Always';
}

/** Whether a container's rules, or else that policy, have it run again after an exit. */
export function restartsAfter(
  pod: Pod,
  name: string,
  exitCode: number,
  succeeded = exitCode === 0,
): boolean {
  const own = allContainers(pod).find(({ container }) => container.name === name);
  const byRule = own?.container.restartPolicyRules?.some(
    ({ exitCodes }) =>
      exitCodes && (exitCodes.values ?? []).includes(exitCode) === (exitCodes.operator === 'In'),
  );
  const policy = restartPolicyOf(pod, name);
  return byRule === true || policy === 'Always' || (policy === 'OnFailure' && !succeeded);
}

export function hasPodResources({ spec: { resources } }: Pick<Pod, 'spec'>): boolean {
  return Object.keys({ ...resources?.requests, ...resources?.limits }).length > 0;
}

/** The most that containers in start order have at any one time: during init, or after it. */
export function peakAmong<C extends { kind: ContainerKind }>(
  containers: readonly C[],
  amountOf: (container: C) => bigint,
): bigint {
  let running = 0n;
  let peak = 0n;
  for (const container of containers) {
    const withThis = running + amountOf(container);
    if (withThis > peak) peak = withThis;
    if (container.kind !== 'init') running = withThis;
  }
  return peak;
}

export function peakOf(pod: Pick<Pod, 'spec'>, amountOf: (container: Container) => bigint): bigint {
  return peakAmong(allContainers(pod), ({ container }) => amountOf(container));
}

/** `<name>_<namespace>`. One pod at a time runs under each. */
export function fullName({ metadata }: { metadata: { name: string; namespace: string } }): string {
  return `${metadata.name}_${metadata.namespace}`;
}

export function qosClass(pod: Pick<Pod, 'spec'>): QosClass {
  const parts = hasPodResources(pod)
    ? [pod.spec]
    : allContainers(pod).map(({ container }) => container);
  const amounts = parts.flatMap(({ resources }) =>
    ['cpu', 'memory'].map((resource) => ({
      request: milliValue(resources?.requests?.[resource]),
      limit: milliValue(resources?.limits?.[resource]),
    })),
  );
  if (amounts.every(({ request, limit }) => request === 0n && limit === 0n)) return 'BestEffort';
  const guaranteed = amounts.every(({ request, limit }) => limit > 0n && request === limit);
  return guaranteed ? 'Guaranteed' : 'Burstable';
}

/** A name such as `nvidia.com/gpu`: in a domain that is not Kubernetes' own. */
export function isExtendedResource(name: string): boolean {
  return name.includes('/') && !name.includes('kubernetes.io/') && !name.startsWith('requests.');
}

/** How many of each extended resource a container asks for. Counts of zero are left out. */
export function deviceLimits(container: Container): Record<string, number> {
  return Object.fromEntries(
    Object.entries(container.resources?.limits ?? {})
      .filter(([name]) => isExtendedResource(name))
      .map(([name, limit]) => [name, Number(wholeValue(limit))] as const)
      .filter(([, count]) => count > 0),
  );
}

/** No API server fills in a static pod's `priority`, so the system classes are resolved here. */
export function priorityOf({ spec }: Pick<Pod, 'spec'>): number {
  return spec.priority ?? SYSTEM_PRIORITIES.get(spec.priorityClassName ?? '') ?? 0;
}

/** As with the kubelet, a volume that no container mounts is not made or checked. */
export function usedVolumes(pod: Pick<Pod, 'spec'>): Volume[] {
  const mounts = everyContainer(pod).flatMap(({ container }) => [
    ...(container.volumeMounts ?? []),
    ...(container.volumeDevices ?? []),
  ]);
  const used = new Set(mounts.map(({ name }) => name));
  return (pod.spec.volumes ?? []).filter(({ name }) => used.has(name));
}
