import {
  allContainers,
  type ContainerStatus,
  containerStatusesOf,
  hasFinished,
  type Pod,
  type PodStatus,
  restartsAfter,
} from '@caulk/pod-spec';
import { covers } from '../covers.js';
import { isMirror } from './bound-pods.js';

const REPLACE = { $patch: 'replace' };

/** Without `resources` the server knows that this node cannot resize a pod, and refuses to. */
function forApi(status: ContainerStatus, keepsHealth: boolean): ContainerStatus {
  const { resources, allocatedResources, allocatedResourcesStatus, ...rest } = status;
  return keepsHealth && allocatedResourcesStatus ? { ...rest, allocatedResourcesStatus } : rest;
}

export function showsHealth(pod: Pod): boolean {
  return containerStatusesOf(pod).some((each) => each.allocatedResourcesStatus?.length);
}

/**
 * The server refuses a whole status in which a container has left an exit that its policy makes
 * final, as an init container does in a new sandbox. That one entry stays until the next exit.
 */
function acceptable(held: Pod, status: ContainerStatus): ContainerStatus {
  const { name } = status;
  const old = containerStatusesOf(held).find((each) => each.name === name);
  const exit = old?.state?.terminated;
  if (!exit || status.state?.terminated) return status;
  const isInit = allContainers(held).some(
    ({ container, kind }) => container.name === name && kind === 'init',
  );
  // For an init container, the server asks only the pod's policy.
  return restartsAfter(held, isInit ? '' : name, exit.exitCode === 0) ? status : old;
}

/** What makes the server's pod say what the local one does, or undefined if it already does. */
export function statusPatch(held: Pod, local: Pod, keepsHealth = false): object | undefined {
  const before: PodStatus = held.status ?? {};
  const own: PodStatus = local.status ?? {};
  const conditionOf = (type: string): NonNullable<PodStatus['conditions']>[number] | undefined =>
    before.conditions?.find((condition) => condition.type === type);
  const conditions = (own.conditions ?? []).map(({ type, status, reason, message, ...rest }) => {
    const old = conditionOf(type);
    const { lastTransitionTime } = old?.status === status ? old : rest;
    return { type, status, lastTransitionTime, reason: reason ?? null, message: message ?? null };
  });
  // The server refuses to move a pod out of its terminal phase, whoever put it there.
  const verdict = hasFinished(held) ? before : own;
  const { generation } = local.metadata;
  const listed = (statuses: ContainerStatus[]): ContainerStatus[] =>
    statuses.map((status) => forApi(acceptable(held, status), keepsHealth));
  const wanted = {
    phase: verdict.phase,
    reason: verdict.reason ?? null,
    message: verdict.message ?? null,
    // Set once. Addresses stay too, as logs and tools look at those of a pod that has ended.
    startTime: before.startTime ?? own.startTime,
    ...(own.hostIP && { hostIP: own.hostIP, hostIPs: own.hostIPs }),
    ...(own.podIP && { podIP: own.podIP, podIPs: own.podIPs }),
    ...(own.initContainerStatuses && {
      initContainerStatuses: listed(own.initContainerStatuses),
    }),
    ...(own.containerStatuses && { containerStatuses: listed(own.containerStatuses) }),
  };
  // A server without the feature drops the field, so it is compared only where there is one.
  const seen =
    isMirror(held) ||
    before.observedGeneration === undefined ||
    [before, ...conditions.map(({ type }) => conditionOf(type))].every(
      (each) => each?.observedGeneration === generation,
    );
  const same = conditions.every((condition) => covers(conditionOf(condition.type), condition));
  const offersResize = containerStatusesOf(held).some(({ resources }) => resources);
  if (seen && same && !offersResize && covers(before, wanted)) return undefined;
  return {
    ...wanted,
    observedGeneration: generation,
    ...(conditions.length > 0 && {
      conditions: conditions.map((each) => ({ ...each, observedGeneration: generation })),
    }),
    ...(wanted.hostIPs && { hostIPs: [...wanted.hostIPs, REPLACE] }),
    ...(wanted.podIPs && { podIPs: [...wanted.podIPs, REPLACE] }),
  };
}
