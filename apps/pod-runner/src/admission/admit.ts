import type { Pressure } from '@caulk/contracts';
import { sortedBy } from '@caulk/node';
import { fullName, isExtendedResource, type Pod, qosClass } from '@caulk/pod-spec';
import { isCritical, labelOf } from '../pod/identity.js';
import type { NodeFacts } from '../pod/node-facts.js';
import { obstaclesOf } from '../run/members.js';
import { isFinished, type Phase, STOP_REASON, stopIn } from '../run/phase.js';
import { type RunRecord, SOURCE, type WantedPod } from '../run/record.js';
import { RUNTIME_NOT_READY } from '../run/waits.js';
import type { RuntimeVersion } from '../runtime/facts.js';
import { machineVerdict, type Objection } from './machine.js';
import { victimsFor } from './preempt.js';
import {
  hostPortsOf,
  type NodeRoom,
  type Refusal,
  requestsOf,
  sharedPort,
  Usage,
} from './usage.js';

export type Verdict = { is: 'admit' } | Objection;
/** The runs that must stop for a critical pod, which is then decided again. */
export interface Preemption {
  is: 'preempt';
  victims: number[];
}

/** The node as it is at one moment. */
export interface NodeState {
  facts: NodeFacts;
  room: NodeRoom;
  draining: boolean;
  /** A drain may be cancelled, so pods wait for its end. At a shutdown they had better go elsewhere. */
  shuttingDown: boolean;
  pressures: readonly Pressure[];
  /** How many healthy devices each resource has. */
  devices: Record<string, number>;
  /** Text while the runtime has never been listed: why not. */
  runtime: RuntimeVersion | string;
  /** The sandboxes of a kubelet's copy of the pod that is up, and is not Caulk's to stop. */
  twinOf: (pod: Pod) => string[] | undefined;
}

export const PREDECESSOR = 'WaitingForPredecessor';

/** What the other pods hold. */
class Others {
  /** All that may have a container. */
  readonly unfinished: Usage;
  /** Those of them that are not stopping. */
  readonly lasting: Usage;
  readonly running: readonly RunRecord[];
  readonly names: Set<string>;
  /** Two runs of one UID would share their directories. */
  readonly uids: Set<string>;
  /** One that is stopping. Its ports are known only for the containers that it has made. */
  readonly orphan: Pod | undefined;
  readonly isPreempting: boolean;

  constructor(room: NodeRoom, records: readonly RunRecord[]) {
    const pods = (counts: (phase: Phase) => boolean): Pod[] =>
      records.filter(({ phase }) => counts(phase)).map(({ pod }) => pod);
    const unfinished = pods((phase) => !isFinished(phase));
    this.unfinished = new Usage(room, unfinished);
    this.running = records.filter(({ phase }) => phase.is === 'running');
    this.lasting = new Usage(
      room,
      this.running.map(({ pod }) => pod),
    );
    this.names = new Set(unfinished.map(fullName));
    const stoppingFor = (reason: string): Pod[] =>
      pods((phase) => phase.is === 'stopping' && phase.stop.reason === reason);
    [this.orphan] = stoppingFor(STOP_REASON.orphaned);
    this.isPreempting = stoppingFor(STOP_REASON.preempted).length > 0;
    this.uids = new Set(pods(({ is }) => is !== 'suspended').map(({ metadata }) => metadata.uid));
  }

  add(pod: Pod): void {
    this.unfinished.add(pod);
    this.lasting.add(pod);
    this.names.add(fullName(pod));
    this.uids.add(pod.metadata.uid);
  }
}

/** Whether a pod's run may begin. It is asked again when its inputs change, and never stored. */
function admit(wanted: WantedPod, node: NodeState, others: Others): Verdict | Preemption {
  const { pod, fit, fitFailure, held } = wanted;
  if (node.shuttingDown) {
    const message = 'Pod was rejected as the node is shutting down.';
    return {
      is: wanted.source === SOURCE.api ? 'reject' : 'wait',
      reason: STOP_REASON.drained,
      message,
    };
  }
  if (node.draining) {
    return wait(
      STOP_REASON.drained,
      'the node is drained: run `caulk drain --cancel` to start pods again',
    );
  }
  if (typeof node.runtime === 'string') return wait(RUNTIME_NOT_READY, node.runtime);
  if (held) return { is: 'wait', ...held };
  if (fitFailure !== undefined) return wait('NodeNotKnown', fitFailure);
  const twin = nameInUse(pod, node);
  if (twin) return twin;
  const pressed = pressureRefusal(pod, node.pressures);
  if (pressed) return rejection(pressed);
  const victims = isCritical(pod) ? victimsOf(wanted, node, others) : [];
  if (victims.length > 0) return { is: 'preempt', victims };
  // A scheduled pod that only lacks what a stopping pod holds waits for that.
  const misfit = fit && (fit.refusal ?? others.lasting.refusalOf(pod, fit.pluginlessResources));
  if (misfit) return rejection(misfit);
  if (others.names.has(fullName(pod)) || others.uids.has(pod.metadata.uid)) {
    return wait(PREDECESSOR, `an earlier run of ${labelOf(pod)} has to end first`);
  }
  if (others.orphan && hostPortsOf(pod).length > 0) {
    return wait(
      'NodePorts',
      `the orphaned pod ${labelOf(others.orphan)} may hold a host port until it has stopped`,
    );
  }
  const refusal = others.unfinished.refusalOf(pod, fit?.pluginlessResources);
  return refusal ? { is: 'wait', ...refusal } : canRun(wanted, node);
}

/** Memory pressure alone keeps out only the pods that ask for no memory at all. */
function pressureRefusal(pod: Pod, pressures: readonly Pressure[]): Refusal | undefined {
  if (pressures.length === 0 || isCritical(pod)) return undefined;
  const tolerates = pod.spec.tolerations?.some(
    ({ key, operator, value, effect }) =>
      (!key || key === 'node.kubernetes.io/memory-pressure') &&
      (!effect || effect === 'NoSchedule') &&
      (operator === 'Exists' || !value),
  );
  const types = pressures.map(({ type }) => type);
  if (types.join() === 'MemoryPressure' && (qosClass(pod) !== 'BestEffort' || tolerates))
    return undefined;
  return { reason: STOP_REASON.evicted, message: `The node had condition: [${types.join(' ')}]. ` };
}

/** None unless resources are all that the pod lacks, and stopping these would free enough. */
function victimsOf(wanted: WantedPod, node: NodeState, { lasting, running }: Others): number[] {
  const { pod, fit } = wanted;
  const shortage = lasting.shortageOf(pod, { ...node.devices, ...fit?.pluginlessResources });
  if (shortage.size === 0 || fit?.refusal || lasting.portRefusalOf(pod)) return [];
  const hasTwin = running.some((each) => fullName(each.pod) === fullName(pod));
  return hasTwin || canRun(wanted, node).is !== 'admit' ? [] : victimsFor(pod, shortage, running);
}

/** The part of admission that is asked again before each sandbox. */
export function canRun({ pod, source, unsupported: fields }: WantedPod, node: NodeState): Verdict {
  const unsupported = obstaclesOf(fields);
  const objection =
    nameInUse(pod, node) ?? machineVerdict(node.facts, pod) ?? runtimeVerdict(pod, node);
  if (objection?.is === 'reject' && source === SOURCE.api) return rejection(objection);
  if (objection) return { ...objection, is: 'wait' };
  return unsupported.length > 0 ? wait('Unsupported', unsupported.join('; ')) : { is: 'admit' };
}

/** Why a pod would not run even if it had the node to itself. */
export function refusalAlone(wanted: WantedPod, node: NodeState): Refusal | undefined {
  if (typeof node.runtime === 'string') return { reason: RUNTIME_NOT_READY, message: node.runtime };
  const devices = [...requestsOf(wanted.pod).keys()]
    .filter(isExtendedResource)
    .map((name) => [name, node.devices[name] ?? 0] as const);
  const verdict = canRun(wanted, node);
  return verdict.is === 'admit'
    ? new Usage(node.room, []).refusalOf(wanted.pod, Object.fromEntries(devices))
    : verdict;
}

/** A later run has what this one had only if this one had stopped, though the disk missed that. */
export function superseded(
  { run, pod }: RunRecord,
  all: readonly RunRecord[],
): Objection | undefined {
  const clashes = (other: Pod): boolean =>
    fullName(other) === fullName(pod) ||
    other.metadata.uid === pod.metadata.uid ||
    !!sharedPort(other, pod);
  const later = all.find((each) => each.run > run && !isFinished(each.phase) && clashes(each.pod));
  return later && wait(PREDECESSOR, `a run of ${labelOf(later.pod)} has its name or port`);
}

/** Each waiter's verdict, where those before it count against it. A preemption ends the round. */
export function admitAll(
  records: readonly RunRecord[],
  waiters: readonly WantedPod[],
  node: NodeState,
): Map<WantedPod, Verdict | Preemption> {
  const others = new Others(node.room, records);
  const verdicts = new Map<WantedPod, Verdict | Preemption>();
  // A successor goes first, so that an edit does not lose a pod its ports to another waiter.
  const names = new Set(
    records
      .filter(({ phase }) => stopIn(phase)?.reason !== STOP_REASON.preempted)
      .map(({ pod }) => fullName(pod)),
  );
  const rankOf = ({ pod }: WantedPod): number[] => [
    Number(!names.has(fullName(pod))),
    Number(!isCritical(pod)),
  ];
  for (const waiter of sortedBy(waiters, rankOf)) {
    const { pod, fit } = waiter;
    const verdict = admit(waiter, node, others);
    verdicts.set(waiter, verdict);
    if (verdict.is === 'preempt') break;
    // Its place is kept while what its predecessor left is being removed, or its victims stop.
    const isNext =
      verdict.is === 'admit' ||
      (verdict.reason === PREDECESSOR && !others.names.has(fullName(pod))) ||
      (verdict.is === 'wait' &&
        verdict.reason.startsWith('OutOf') &&
        isCritical(pod) &&
        others.isPreempting &&
        !others.lasting.refusalOf(pod, fit?.pluginlessResources));
    if (isNext) others.add(pod);
  }
  return verdicts;
}

export function nameInUse(pod: Pod, { twinOf }: Pick<NodeState, 'twinOf'>): Objection | undefined {
  const ids = twinOf(pod)?.join(' ');
  const message = `a kubelet with another root directory started a pod of this name: give Caulk that --root-dir, or stop the kubelet and run \`crictl rmp -f ${ids ?? ''}\``;
  return ids === undefined ? undefined : wait('NameInUse', message);
}

function runtimeVerdict({ spec }: Pod, { runtime }: NodeState): Objection | undefined {
  const strict = spec.securityContext?.supplementalGroupsPolicy === 'Strict';
  if (!strict || typeof runtime === 'string' || runtime.hasStrictGroups) return undefined;
  const message =
    'the runtime does not support supplementalGroupsPolicy: Strict: use containerd 2.0 or later';
  return { is: 'reject', reason: 'SupplementalGroupsPolicyNotSupported', message };
}

function wait(reason: string, message: string): Objection {
  return { is: 'wait', reason, message };
}

function rejection({ reason, message }: Refusal): Objection {
  return { is: 'reject', reason, message: `Pod was rejected: ${message}` };
}
