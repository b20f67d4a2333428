import type { Pod } from '@caulk/pod-spec';
import { backoffMs } from '@caulk/scope';
import { awaitingPostStart, type Member, membersOf } from './members.js';
import { afterLastExit, type Finished, freesDisk, type Stop, STOP_REASON } from './phase.js';
import { type RunRecord, SOURCE } from './record.js';
import {
  evictionDelayMs,
  hasSucceeded,
  restartDelayMs,
  SANDBOX_BACKOFF,
  willRestart,
} from './restarts.js';
import {
  garbageOf,
  isLive,
  type RunView,
  type SandboxView,
  unstoppedSandboxes,
  usableSandbox,
} from './view.js';

/** Why the last try to start a sandbox or container failed. */
export interface Wait {
  reason: string;
  message: string;
  /** Its back-off is over. */
  due: boolean;
}

/** All that a plan depends on, besides the record and the time. */
export interface Observed {
  view: RunView;
  /** False from a call that may have changed the runtime until a look begun after it. */
  isCurrent: boolean;
  /** Sandboxes that pod-killer has taken down. The runtime cannot tell them from dead ones. */
  stopped: ReadonlySet<string>;
  /** Whether a `StartStep` is under way. */
  busy: boolean;
  podWait: Wait | undefined;
  waits: ReadonlyMap<string, Wait>;
  /** False for a while after a dead container could not be removed. */
  mayCollect: boolean;
  /** The containers or the pod's cgroup may not have what the pod has been allocated. */
  needsResize: boolean;
  longestBackoffMs: number;
}

/** These run beside the plan, so that a stop can cancel them. */
export type StartStep =
  | { do: 'replaceSandboxes'; ids: string[] }
  | { do: 'backOff'; delayMs: number }
  | { do: 'createSandbox'; attempt: number }
  | { do: 'startContainer'; member: Member; sandbox: SandboxView }
  | { do: 'runPostStart'; member: Member; id: string }
  | { do: 'resize' }
  | { do: 'collectGarbage' };

export type Step =
  | StartStep
  | { do: 'observe' }
  | { do: 'stop'; reason: string }
  | { do: 'stopSandboxes'; ids: string[]; stop: Stop }
  | { do: 'finish'; phase: Finished }
  | { do: 'release'; freesDisk: boolean }
  | { do: 'retire'; reason: string }
  | { do: 'remove' }
  | { do: 'wait'; until: number };

const IDLE = { do: 'wait', until: Infinity } as const;

/** A run's next step. It is asked again at each change, and now and then without one. */
export function plan(record: RunRecord, observed: Observed, now: number): Step {
  const { phase, pod, startTime } = record;
  switch (phase.is) {
    case 'running': {
      const expiry = startTime + (pod.spec.activeDeadlineSeconds ?? Infinity) * 1000;
      if (now >= expiry) return { do: 'stop', reason: STOP_REASON.deadlineExceeded };
      const step = observed.busy ? IDLE : planRunning(record, observed, now);
      return step.do === 'wait' ? { do: 'wait', until: Math.min(step.until, expiry) } : step;
    }
    case 'stopping': {
      const ids = unstoppedSandboxes(observed.view, observed.stopped);
      if (ids.length > 0) return { do: 'stopSandboxes', ids, stop: phase.stop };
      // Only a look that began after the last call had settled shows all that the run has made.
      if (observed.busy) return IDLE;
      if (!observed.isCurrent) return { do: 'observe' };
      // Its containers may have been reclaimed since the API server heard of that.
      const succeeded =
        record.pod.status?.phase === 'Succeeded' ||
        membersOf(record).every(
          ({ kind, slot }) => kind !== 'app' || hasSucceeded(kind, slot.current),
        );
      return {
        do: 'finish',
        phase: afterLastExit(phase, { isStatic: record.source !== SOURCE.api, succeeded }),
      };
    }
    case 'releasing':
      return { do: 'release', freesDisk: freesDisk(phase) };
    case 'removing':
      return { do: 'remove' };
    case 'stopped': {
      // No controller replaces a static pod, so its run makes way for the next.
      if (!phase.eviction || record.source === SOURCE.api) return IDLE;
      const { stop } = phase;
      const delayMs = evictionDelayMs(record, stop, observed.longestBackoffMs);
      const until = past(stop.deadline - stop.graceSeconds * 1000, now) + delayMs;
      return until <= now ? { do: 'retire', reason: stop.reason } : { do: 'wait', until };
    }
    case 'suspended':
      return IDLE;
  }
}

function planRunning(record: RunRecord, observed: Observed, now: number): Step {
  const { view, waits, longestBackoffMs } = observed;
  if (!observed.isCurrent) return { do: 'observe' };
  const members = membersOf(record);
  if (hasEnded(record.pod, members)) return { do: 'stop', reason: STOP_REASON.completed };
  const sandbox = usableSandbox(record.pod, view);
  if (!sandbox) return planSandbox(record, observed, now);

  const hooked = awaitingPostStart(record);
  if (hooked?.slot.current)
    return { do: 'runPostStart', member: hooked, id: hooked.slot.current.id };
  if (observed.needsResize) return { do: 'resize' };
  let until = Infinity;
  for (const member of startable(record.pod, members, sandbox.id)) {
    const { kind, slot } = member;
    if (waits.get(slot.name)?.due === false) continue;
    const dueAt =
      past(slot.current?.finishedAt, now) + restartDelayMs(kind, slot, longestBackoffMs);
    if (dueAt <= now) return { do: 'startContainer', member, sandbox };
    until = Math.min(until, dueAt);
  }
  const { containers, sandboxes } = garbageOf(view);
  const collects = observed.mayCollect && containers.length + sandboxes.length > 0;
  return collects ? { do: 'collectGarbage' } : { do: 'wait', until };
}

function planSandbox(record: RunRecord, { view, stopped, podWait }: Observed, now: number): Step {
  const begun = membersOf(record).some(
    ({ kind, slot }) => kind !== 'ephemeral' && slot.current && !slot.kill?.restart,
  );
  if (begun && record.pod.spec.restartPolicy === 'Never')
    return { do: 'stop', reason: STOP_REASON.completed };
  const ids = unstoppedSandboxes(view, stopped);
  if (ids.length > 0) return { do: 'replaceSandboxes', ids };
  if (podWait?.due === false) return IDLE;
  const { createdAt, restarts = 0 } = record.sandbox ?? {};
  const delayMs = past(createdAt, now) + backoffMs(SANDBOX_BACKOFF, restarts) - now;
  if (delayMs > 0) return { do: 'backOff', delayMs };
  return { do: 'createSandbox', attempt: (view.sandboxes[0]?.attempt ?? -1) + 1 };
}

/** A time that seems to lie ahead, as the clock was set back, does not lengthen a back-off. */
function past(time: number | undefined, now: number): number {
  return time !== undefined && time <= now ? time : 0;
}

function hasEnded(pod: Pod, members: Member[]): boolean {
  const over = ({ kind, slot }: Member): boolean =>
    slot.current?.state === 'exited' && !willRestart(pod, kind, slot);
  const initFailed = (member: Member): boolean =>
    member.kind === 'init' && over(member) && !hasSucceeded('init', member.slot.current);
  return members.some(initFailed) || members.filter(({ kind }) => kind === 'app').every(over);
}

/** The containers that are not running and should be, in start order. */
function startable(pod: Pod, members: Member[], sandboxId: string): Member[] {
  const own = members.filter(({ kind }) => kind !== 'ephemeral');
  // An ephemeral container waits for no other, as it may be there to debug one that hangs.
  const added = members.filter(({ kind, slot }) => kind === 'ephemeral' && !slot.current);
  return [...inTurn(pod, own, sandboxId), ...added];
}

function inTurn(pod: Pod, members: Member[], sandboxId: string): Member[] {
  const here = ({ slot }: Member): boolean => slot.current?.sandboxId === sandboxId;
  // Whatever comes before a container that has been in this sandbox has had its turn.
  const reached = members.findLastIndex(here);
  const due: Member[] = [];
  for (const [index, member] of members.entries()) {
    const { kind, slot } = member;
    const live = slot.current !== undefined && isLive(slot.current);
    const again = willRestart(pod, kind, slot);
    if (kind === 'init') {
      if (index < reached || (here(member) && !live && !again)) continue;
      return live ? due : [...due, member];
    }
    if (!slot.current || again) due.push(member);
    if (kind === 'sidecar' && index >= reached && !(here(member) && slot.started)) return due;
  }
  return due;
}
