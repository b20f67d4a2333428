import { fullName, priorityOf } from '@caulk/pod-spec';
import { labelOf } from '../pod/identity.js';
import {
  isSuspended,
  type RunRecord,
  spansRun,
  STOP_REASON,
  type WantedPod,
} from '../run/record.js';
import { Admission, type NodeRoom, type Refusal } from './usage.js';

export interface Sources {
  /** In order of arrival. */
  wanted: readonly WantedPod[];
  /** The sources that have been read. */
  ready: ReadonlySet<string>;
}

export function keyOf({ source, pod, revision }: WantedPod): string {
  return `${source} ${pod.metadata.uid} ${revision}`;
}

/** The runs that no source wants any more, each with the reason for its stop. */
export function retirements(
  records: readonly RunRecord[],
  { wanted, ready }: Sources,
  isStored: (run: number) => boolean,
): { run: number; reason: string }[] {
  const keys = new Set(wanted.map(keyOf));
  const names = new Set(wanted.map(({ pod }) => fullName(pod)));
  return records.flatMap((record): { run: number; reason: string }[] => {
    const { run, retired, source, pod } = record;
    if (retired) return [];
    // Until the next run is on disk, only this record speaks for the pod's data.
    const resumes = (next: RunRecord): boolean =>
      next.run > run && keyOf(next) === keyOf(record) && spansRun(next, run) && isStored(next.run);
    if (isSuspended(record) && records.some(resumes)) return [{ run, reason: STOP_REASON.drained }];
    if (!ready.has(source) || keys.has(keyOf(record))) return [];
    return [{ run, reason: names.has(fullName(pod)) ? STOP_REASON.replaced : STOP_REASON.removed }];
  });
}

/** The run that a drain has stopped, and that a new run of the same pod goes on from. */
export function isResumable(record: RunRecord): boolean {
  return isSuspended(record) && !record.retired;
}

/** The wanted pods that need a run, with the important ones first. */
export function waitersOf(
  records: readonly RunRecord[],
  { wanted }: Sources,
  draining: boolean,
): WantedPod[] {
  const serving = records.filter((each) => !each.retired && (draining || !isResumable(each)));
  const served = new Set(serving.map(keyOf));
  return wanted
    .filter((each) => !served.has(keyOf(each)))
    .sort((a, b) => priorityOf(b.pod) - priorityOf(a.pod));
}

/** For each waiter, why it must go on waiting, or undefined if its run may begin. */
export function admissions(
  records: readonly RunRecord[],
  waiters: readonly WantedPod[],
  room: NodeRoom,
  obstacleOf: (waiter: WantedPod) => Refusal | undefined,
): Map<WantedPod, Refusal | undefined> {
  const unfinished = records.filter(({ outcome }) => !outcome).map(({ pod }) => pod);
  const admission = new Admission(room, unfinished);
  const lasting = new Admission(
    room,
    records.filter(({ stop }) => !stop).map(({ pod }) => pod),
  );
  const names = new Set(unfinished.map(fullName));
  // Two runs of one UID would share their directories.
  const uids = new Set(
    records.filter((each) => !isResumable(each)).map(({ pod }) => pod.metadata.uid),
  );
  const decisions = new Map<WantedPod, Refusal | undefined>();
  const isTaken = ({ pod }: WantedPod): boolean =>
    names.has(fullName(pod)) || uids.has(pod.metadata.uid);
  // A successor goes first, so that an edit does not lose a pod its ports to another waiter.
  const held = new Set(records.map(({ pod }) => fullName(pod)));
  const ordered = [true, false].flatMap((isSuccessor) =>
    waiters.filter(({ pod }) => held.has(fullName(pod)) === isSuccessor),
  );
  for (const waiter of ordered) {
    const { pod } = waiter;
    const predecessor = {
      reason: 'WaitingForPredecessor',
      message: `an earlier run of ${labelOf(pod)} has to end first`,
    };
    const refusal =
      obstacleOf(waiter) ??
      rejectionOf(waiter, lasting) ??
      (isTaken(waiter) ? predecessor : admission.refusalOf(pod, waiter.fit?.pluginlessResources));
    decisions.set(waiter, refusal);
    // Its place is kept while what its predecessor left is being removed.
    if (refusal && (refusal !== predecessor || names.has(fullName(pod)))) continue;
    admission.admit(pod);
    lasting.admit(pod);
    names.add(fullName(pod));
    uids.add(pod.metadata.uid);
  }
  return decisions;
}

/**
 * A scheduled pod that does not fit fails, so that its controller tries elsewhere. One that only
 * lacks what a stopping pod holds waits for that.
 */
function rejectionOf({ pod, fit }: WantedPod, lasting: Admission): Refusal | undefined {
  const refusal = fit && (fit.refusal ?? lasting.refusalOf(pod, fit.pluginlessResources));
  return (
    refusal && {
      reason: refusal.reason,
      message: `Pod was rejected: ${refusal.message}`,
      final: true,
    }
  );
}
