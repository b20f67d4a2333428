import {
  allContainers,
  type ContainerStatus,
  containerStatusesOf,
  hasFinished,
  milliValue,
  type Pod,
  type PodStatus,
  restartsAfter,
} from '@caulk/pod-spec';
import { covers } from '../covers.js';
import { isMirror } from './bound-pods.js';

type Amounts = Record<string, string>;

const REPLACE = { $patch: 'replace' };

const RESIZE_CONDITIONS = ['PodResizePending', 'PodResizeInProgress'];

function forApi(status: ContainerStatus, keepsHealth: boolean): ContainerStatus {
  const { allocatedResourcesStatus, ...rest } = status;
  return keepsHealth ? status : rest;
}

/** The server respells a static pod's quantities. One that lacks a feature drops its field. */
function asHeld(status: ContainerStatus, old: ContainerStatus | undefined): ContainerStatus {
  const respelled = (own?: Amounts, held?: Amounts): Amounts | undefined =>
    own &&
    Object.fromEntries(
      Object.entries(own).map(([name, amount]) => {
        const spelling = held?.[name] ?? amount;
        return [name, milliValue(spelling) === milliValue(amount) ? spelling : amount];
      }),
    );
  const { resources, allocatedResources, stopSignal, ...rest } = status;
  const requests = respelled(resources?.requests, old?.resources?.requests);
  const limits = respelled(resources?.limits, old?.resources?.limits);
  const allocated = respelled(allocatedResources, old?.allocatedResources);
  return {
    ...rest,
    ...(resources && { resources: { ...(requests && { requests }), ...(limits && { limits }) } }),
    ...(allocated && { allocatedResources: allocated }),
    ...(stopSignal && old?.stopSignal && { stopSignal }),
  };
}

function heldStatusOf(held: Pod, name: string): ContainerStatus | undefined {
  return containerStatusesOf(held).find((each) => each.name === name);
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
  const old = heldStatusOf(held, name);
  const exit = old?.state?.terminated;
  if (!exit || status.state?.terminated) return status;
  const { container, kind } =
    allContainers(held).find((each) => each.container.name === name) ?? {};
  const [isInit, hasRules] = [kind === 'init', container?.restartPolicyRules !== undefined];
  // For an init container with no rules, the server asks only the pod's policy.
  return restartsAfter(held, isInit && !hasRules ? '' : name, exit.exitCode) ? status : old;
}

/** What makes the server's pod say what the local one does, or undefined if it already does. */
export function statusPatch(held: Pod, local: Pod, keepsHealth = false): object | undefined {
  const before: PodStatus = held.status ?? {};
  const own: PodStatus = local.status ?? {};
  const conditionOf = (type: string): NonNullable<PodStatus['conditions']>[number] | undefined =>
    before.conditions?.find((condition) => condition.type === type);
  const { generation } = local.metadata;
  const conditions = (own.conditions ?? []).map(({ type, status, reason, message, ...rest }) => {
    const old = conditionOf(type);
    const { lastTransitionTime } = old?.status === status ? old : rest;
    return { type, status, lastTransitionTime, reason: reason ?? null, message: message ?? null };
  });
  const generationOf = (type: string): number | undefined =>
    own.conditions?.find((each) => each.type === type)?.observedGeneration ?? generation;
  const over = RESIZE_CONDITIONS.filter(
    (type) => conditionOf(type) && !conditions.some((each) => each.type === type),
  );
  // The server refuses to move a pod out of its terminal phase, whoever put it there.
  const verdict = hasFinished(held) ? before : own;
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
    ...(own.ephemeralContainerStatuses && {
      ephemeralContainerStatuses: listed(own.ephemeralContainerStatuses),
    }),
  };
  const comparable = Object.entries(wanted).map(([field, value]): [string, unknown] => [
    field,
    field.endsWith('tatuses')
      ? (value as ContainerStatus[]).map((status) =>
          asHeld(status, heldStatusOf(held, status.name)),
        )
      : value,
  ]);
  // A server without the feature drops the field, so it is compared only where there is one.
  const seen =
    isMirror(held) ||
    before.observedGeneration === undefined ||
    (before.observedGeneration === generation &&
      conditions.every(({ type }) => conditionOf(type)?.observedGeneration === generationOf(type)));
  const same = conditions.every((condition) => covers(conditionOf(condition.type), condition));
  if (seen && same && over.length === 0 && covers(before, Object.fromEntries(comparable)))
    return undefined;
  return {
    ...wanted,
    observedGeneration: generation,
    ...(conditions.length + over.length > 0 && {
      conditions: [
        ...conditions.map((each) => ({ ...each, observedGeneration: generationOf(each.type) })),
        ...over.map((type) => ({ type, $patch: 'delete' })),
      ],
    }),
    ...(wanted.hostIPs && { hostIPs: [...wanted.hostIPs, REPLACE] }),
    ...(wanted.podIPs && { podIPs: [...wanted.podIPs, REPLACE] }),
  };
}
