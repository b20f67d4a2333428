import { allContainers, type Pod, type PodContainer } from '@caulk/pod-spec';
import type { RunRecord, Slot } from './record.js';
import { hasSucceeded, restartDelayMs, willRestart } from './restarts.js';

export interface SandboxView {
  id: string;
  attempt: number;
  ready: boolean;
  ips: string[];
  runtimeHandler: string;
}

export interface ContainerView {
  id: string;
  name: string;
  sandboxId: string;
  attempt: number;
  /** `unstarted` is what a start that was cut off leaves behind. */
  state: 'unstarted' | 'running' | 'exited' | 'unknown';
}

/** What the runtime has of one run, newest first. */
export interface RunView {
  sandboxes: SandboxView[];
  containers: ContainerView[];
}

/** Why the last try to start a pod or container failed, and when the next is due. */
export interface Hold {
  reason: string;
  message: string;
  retryAt: number;
  failures: number;
  /** A change in the node's devices may end it. */
  forDevices: boolean;
}

export interface Situation {
  record: RunRecord;
  view: RunView;
  /** Sandboxes that pod-killer has taken down. The runtime cannot tell them from dead ones. */
  stopped: ReadonlySet<string>;
  podHold: Hold | undefined;
  holds: ReadonlyMap<string, Hold>;
  longestBackoffMs: number;
}

export type Step =
  | { do: 'complete' }
  | { do: 'stopSandboxes'; ids: string[] }
  | { do: 'createSandbox'; attempt: number }
  | { do: 'startContainer'; member: Member; sandbox: SandboxView }
  | { do: 'runPostStart'; member: Member; id: string }
  | { do: 'wait'; until: number };

export type Member = PodContainer & { slot: Slot };

export function membersOf({ pod, slots }: Pick<RunRecord, 'pod' | 'slots'>): Member[] {
  return allContainers(pod).flatMap((member, index) => {
    const slot = slots[index];
    return slot ? [{ ...member, slot }] : [];
  });
}

export function isLive({ state }: { state: string }): boolean {
  return state === 'running' || state === 'unknown';
}

/** The one sandbox in which containers may start, if there is such a one. */
export function usableSandbox({ spec }: Pod, { sandboxes }: RunView): SandboxView | undefined {
  const [newest, ...older] = sandboxes;
  if (!newest?.ready || older.some(({ ready }) => ready)) return undefined;
  return spec.hostNetwork || newest.ips.length > 0 ? newest : undefined;
}

/** The running container whose postStart hook has yet to end. All else waits for that. */
export function awaitingPostStart(record: RunRecord): Member | undefined {
  if (record.stop !== undefined || record.postStartDue === undefined) return undefined;
  return membersOf(record).find(
    ({ slot: { current } }) => current?.state === 'running' && current.id === record.postStartDue,
  );
}

/** What to do next for a run that is not stopping. */
export function nextStep(situation: Situation, now: number): Step {
  const { record, view, stopped, podHold, holds, longestBackoffMs } = situation;
  const members = membersOf(record);
  if (hasEnded(record.pod, members)) return { do: 'complete' };

  const sandbox = usableSandbox(record.pod, view);
  if (!sandbox) {
    const begun = members.some(({ slot }) => slot.current && !slot.kill?.restart);
    if (begun && record.pod.spec.restartPolicy === 'Never') return { do: 'complete' };
    const ids = unstoppedSandboxes(view, stopped);
    if (ids.length > 0) return { do: 'stopSandboxes', ids };
    if (podHold && podHold.retryAt > now) return { do: 'wait', until: podHold.retryAt };
    return { do: 'createSandbox', attempt: (view.sandboxes[0]?.attempt ?? -1) + 1 };
  }

  const hooked = awaitingPostStart(record);
  if (hooked?.slot.current)
    return { do: 'runPostStart', member: hooked, id: hooked.slot.current.id };

  let until = Infinity;
  for (const member of startable(record.pod, members, sandbox.id)) {
    const { kind, slot } = member;
    // An exit that seems to lie ahead, as the clock was set back, does not lengthen the wait.
    const exitedAt = slot.current && slot.current.finishedAt <= now ? slot.current.finishedAt : 0;
    const backedOffTo = exitedAt + restartDelayMs(kind, slot, longestBackoffMs);
    const dueAt = Math.max(backedOffTo, holds.get(slot.name)?.retryAt ?? 0);
    if (dueAt <= now) return { do: 'startContainer', member, sandbox };
    until = Math.min(until, dueAt);
  }
  return { do: 'wait', until };
}

export function unstoppedSandboxes(view: RunView, stopped: ReadonlySet<string>): string[] {
  const busy = new Set(view.containers.filter(isLive).map(({ sandboxId }) => sandboxId));
  return view.sandboxes
    .filter(({ id, ready }) => ready || busy.has(id) || !stopped.has(id))
    .map(({ id }) => id);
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

/** What a run no longer needs. The newest dead container of each name stays, for its logs. */
export function garbageOf(view: RunView): { containers: ContainerView[]; sandboxes: string[] } {
  const kept = new Set<string>();
  const containers = view.containers.filter(({ name, state }) => {
    if (state !== 'exited') return state === 'unstarted';
    if (kept.has(name)) return true;
    kept.add(name);
    return false;
  });
  const inUse = new Set(
    view.containers.filter((each) => !containers.includes(each)).map(({ sandboxId }) => sandboxId),
  );
  const sandboxes = view.sandboxes.slice(1).filter(({ id, ready }) => !ready && !inUse.has(id));
  return { containers, sandboxes: sandboxes.map(({ id }) => id) };
}

export function outcomeOf(record: RunRecord): 'Succeeded' | 'Failed' {
  const succeeded = membersOf(record).every(
    ({ kind, slot }) => kind !== 'app' || hasSucceeded(kind, slot.current),
  );
  return succeeded ? 'Succeeded' : 'Failed';
}
