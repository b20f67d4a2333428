import { apiTime, type ContainerStatus, type PodStatus, qosClass } from '@caulk/pod-spec';
import { type Circumstances, containerStatus, isReady } from './container-status.js';
import { type Member, membersOf } from './members.js';
import { isFinished, terminationOf } from './phase.js';
import type { RunRecord } from './record.js';
import { isResizing } from './resize-plan.js';

interface Condition {
  type: string;
  holds: boolean;
  reason?: string;
  message?: string;
  observedGeneration?: number | undefined;
}

/** The conditions' states, each with the time of its last flip. */
export function timedConditions(record: RunRecord, now: number): RunRecord['conditions'] {
  return conditionsOf(record).map(({ type, holds }) => {
    const before = record.conditions.find((condition) => condition.type === type);
    return before?.holds === holds ? before : { type, holds, since: now };
  });
}

/** The status that the kubelet would give. */
export function podStatus(record: RunRecord, circumstances: Circumstances): PodStatus {
  const { pod, sandbox, conditions, startTime, phase } = record;
  if (phase.is !== 'running' && phase.rejection) {
    return {
      phase: 'Failed',
      ...phase.rejection,
      startTime: apiTime(startTime),
      qosClass: qosClass(pod),
    };
  }
  const { nodeIPs } = circumstances;
  const members = membersOf(record);
  const statusesOf = (...kinds: Member['kind'][]): ContainerStatus[] =>
    members
      .filter(({ kind }) => kinds.includes(kind))
      .map((member) => containerStatus(record, member, circumstances));
  const podIPs = pod.spec.hostNetwork ? nodeIPs : (sandbox?.ips ?? []);
  return {
    phase: phaseOf(record, members, circumstances),
    conditions: conditionsOf(record, circumstances.resizeFailure).map(
      ({ type, holds, ...why }) => ({
        type,
        status: holds ? 'True' : 'False',
        lastTransitionTime: apiTime(
          conditions.find((each) => each.type === type)?.since ?? startTime,
        ),
        ...why,
      }),
    ),
    ...reasonOf(record, circumstances),
    ...(nodeIPs[0] && { hostIP: nodeIPs[0], hostIPs: nodeIPs.map((ip) => ({ ip })) }),
    ...(podIPs[0] && { podIP: podIPs[0], podIPs: podIPs.map((ip) => ({ ip })) }),
    startTime: apiTime(startTime),
    ...(pod.spec.initContainers && { initContainerStatuses: statusesOf('init', 'sidecar') }),
    containerStatuses: statusesOf('app').sort((a, b) => (a.name < b.name ? -1 : 1)),
    ...(pod.spec.ephemeralContainers && { ephemeralContainerStatuses: statusesOf('ephemeral') }),
    qosClass: qosClass(pod),
  };
}

function phaseOf(
  record: RunRecord,
  members: Member[],
  { podWait, hooking }: Circumstances,
): string {
  if (isFinished(record.phase)) return record.phase.outcome;
  const apps = members.filter(({ kind }) => kind === 'app').map(({ slot }) => slot);
  const neverStarted = apps.some(
    ({ name, current, previous }) => !current || (name === hooking && !previous),
  );
  if (neverStarted) return 'Pending';
  if (apps.some(({ current }) => current?.state === 'running')) return 'Running';
  // As after a reboot, when the pod waits for its devices or runs its init containers again.
  const startingOver = apps.every(({ current }) => current?.sandboxId !== record.sandbox?.id);
  return (podWait ?? startingOver) && record.phase.is === 'running' ? 'Pending' : 'Running';
}

function reasonOf(
  { phase }: RunRecord,
  { podWait }: Circumstances,
): Pick<PodStatus, 'reason' | 'message'> {
  if (phase.is === 'running')
    return podWait ? { reason: podWait.reason, message: podWait.message } : {};
  const termination = phase.is === 'stopping' ? undefined : terminationOf(phase);
  return termination ? { reason: termination.reason, message: termination.message } : {};
}

function resizeConditionsOf(record: RunRecord, failure: string | undefined): Condition[] {
  if (record.phase.is !== 'running') return [];
  const { desired, resizedIn } = record;
  const error = failure === undefined ? {} : { reason: 'Error', message: failure };
  return [
    ...(desired?.refusal ? [{ type: 'PodResizePending', holds: true, ...desired.refusal }] : []),
    ...(isResizing(record)
      ? [{ type: 'PodResizeInProgress', holds: true, observedGeneration: resizedIn, ...error }]
      : []),
  ];
}

function conditionsOf(record: RunRecord, resizeFailure?: string): Condition[] {
  const members = membersOf(record).filter(({ kind }) => kind !== 'ephemeral');
  const containersReady = containersReadyOf(record, members);
  const { isDisruption, message } = terminationOf(record.phase) ?? {};
  return [
    ...(isDisruption
      ? [{ type: 'DisruptionTarget', holds: true, reason: 'TerminationByKubelet', message }]
      : []),
    ...resizeConditionsOf(record, resizeFailure),
    { type: 'PodReadyToStartContainers', holds: record.sandbox?.up ?? false },
    { type: 'Initialized', ...initializedOf(record, members) },
    { type: 'Ready', ...(containersReady.holds ? gatesOf(record) : containersReady) },
    { type: 'ContainersReady', ...containersReady },
    { type: 'PodScheduled', holds: true },
  ];
}

type Truth = Omit<Condition, 'type'>;

function initializedOf({ phase }: RunRecord, members: Member[]): Truth {
  if (isFinished(phase) && phase.outcome === 'Succeeded')
    return { holds: true, reason: 'PodCompleted' };
  const incomplete = members.filter(
    (member) =>
      member.kind !== 'app' && !(member.kind === 'init' ? isReady(member) : member.slot.started),
  );
  const appBegun = members.some(({ kind, slot }) => kind === 'app' && slot.current);
  if (appBegun || incomplete.length === 0) return { holds: true };
  const message = `containers with incomplete status: ${namesOf(incomplete)}`;
  return { holds: false, reason: 'ContainersNotInitialized', message };
}

function containersReadyOf({ phase }: RunRecord, members: Member[]): Truth {
  if (isFinished(phase))
    return { holds: false, reason: phase.outcome === 'Failed' ? 'PodFailed' : 'PodCompleted' };
  const unready = members.filter((member) => member.kind !== 'init' && !isReady(member));
  if (unready.length === 0) return { holds: true };
  const message = `containers with unready status: ${namesOf(unready)}`;
  return { holds: false, reason: 'ContainersNotReady', message };
}

/** A gate's condition is set by someone else, and so comes with the pod from its source. */
function gatesOf({ pod }: RunRecord): Truth {
  const messages = (pod.spec.readinessGates ?? []).flatMap(({ conditionType }) => {
    const status = pod.status?.conditions?.find(({ type }) => type === conditionType)?.status;
    if (status === 'True') return [];
    return status === undefined
      ? `corresponding condition of pod readiness gate "${conditionType}" does not exist.`
      : `the status of pod readiness gate "${conditionType}" is not "True", but ${status}`;
  });
  if (messages.length === 0) return { holds: true };
  return { holds: false, reason: 'ReadinessGatesNotReady', message: messages.join(', ') };
}

function namesOf(members: Member[]): string {
  return `[${members.map(({ slot }) => slot.name).join(' ')}]`;
}
