import type { Pod } from '@caulk/pod-spec';
import { type Finished, graceSecondsOf, type Stop, STOP_REASON, stopFrom } from '../run/phase.js';
import { newRecord, type RunRecord, type WantedPod } from '../run/record.js';
import { withAmounts } from '../run/resize-plan.js';

/** What a pod gets that the API server has already dropped, and the least that a deadline leaves. */
const LEAST_GRACE_SECONDS = 2;
/** The server cuts times down to whole seconds. */
const ROUNDING_MS = 1_000;
export function terminalPhaseOf({ status }: Pod): Finished['outcome'] | undefined {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed' ? status.phase : undefined;
}

/** Whether the API server's pod must not be started. */
export function isOver(pod: Pod): boolean {
  return pod.metadata.deletionTimestamp !== undefined || terminalPhaseOf(pod) !== undefined;
}

/** The stop that the API server's pod calls for, if any. */
export function stopOf(pod: Pod, now: number): Stop | undefined {
  const { deletionTimestamp } = pod.metadata;
  if (deletionTimestamp === undefined) {
    return terminalPhaseOf(pod) && stopFrom(now, STOP_REASON.completed, graceSecondsOf(pod));
  }
  const stop = stopFrom(now, STOP_REASON.deleted, graceSecondsOf(pod));
  const due = Math.max(
    Date.parse(deletionTimestamp) + ROUNDING_MS,
    now + LEAST_GRACE_SECONDS * 1000,
  );
  // A server whose clock is ahead does not lengthen the grace period.
  return { ...stop, deadline: Math.min(stop.deadline, due) };
}

/** For a force delete. A successor may already be starting on another node. */
export function forcedStop(pod: Pod, now: number): Stop {
  return stopFrom(now, STOP_REASON.deleted, Math.min(graceSecondsOf(pod), LEAST_GRACE_SECONDS));
}

/** A new run's record, with what the cluster has said of the pod. */
export function scheduledRecord(
  run: number,
  wanted: WantedPod,
  now: number,
  isRunning = false,
): RunRecord {
  const { fit, unsupported } = wanted;
  // What is left of a resize is then decided like any other.
  const pod = withAmounts(wanted.pod, (isRunning && fit?.resourcesInForce) || {});
  return {
    ...newRecord(run, { ...wanted, pod }, Date.parse(fit?.startTime ?? '') || now),
    unsupported,
    pluginless: Object.keys(fit?.pluginlessResources ?? {}),
    startedBefore: fit?.startedContainers,
  };
}
