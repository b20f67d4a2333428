import {
  containerExited,
  containerStarted,
  podReadinessChanged,
  podResized,
  podStarted,
  podStopping,
  podTerminated,
} from '@caulk/contracts';
import type { Service } from '@caulk/service';
import { announce } from '../pod/events.js';
import { identityOf } from '../pod/identity.js';
import { membersOf } from './members.js';
import { isFinished, stopIn } from './phase.js';
import type { RunRecord } from './record.js';
import { isResizing } from './resize-plan.js';

/** Events come from the difference between two records, so a restart does not repeat them. */
export function announceChanges(service: Service, before: RunRecord, after: RunRecord): void {
  const about = { run: after.run, pod: identityOf(after.pod) };
  const stop = stopIn(after.phase);
  if (stop && stop.deadline !== stopIn(before.phase)?.deadline) {
    const deadline = new Date(stop.deadline).toISOString();
    announce(service, podStopping, { ...about, reason: stop.reason, deadline });
  }
  // What the first look finds of an adopted pod was told by the agent that did it.
  const isInherited =
    !before.sandbox && after.adoptedSandboxes.length > 0 && after.firstRun === undefined;
  for (const { name, current } of isInherited ? [] : after.slots) {
    if (!current) continue;
    const { id, attempt, state, exitCode, reason, startedAt } = current;
    const earlier = before.slots.find((slot) => slot.name === name)?.current;
    const isNew = earlier?.id !== id;
    const subject = { ...about, container: name, containerId: id };
    if (isNew && startedAt > 0) {
      announce(service, containerStarted, { ...subject, restartCount: attempt });
    }
    if (state === 'exited' && (isNew || earlier.state !== 'exited')) {
      announce(service, containerExited, { ...subject, exitCode, reason });
    }
  }
  if (!stop && hasStarted(after) && !hasStarted(before)) announce(service, podStarted, about);
  if (!stop && isResizing(before) && !isResizing(after)) announce(service, podResized, about);
  if (isReady(after) !== isReady(before)) {
    announce(service, podReadinessChanged, { ...about, ready: isReady(after) });
  }
  if (isFinished(after.phase) && !isFinished(before.phase)) {
    const {
      stop: { reason },
      outcome,
    } = after.phase;
    announce(service, podTerminated, { ...about, reason, phase: outcome });
  }
}

export function hasStarted(record: RunRecord): boolean {
  // A drained pod's next run also has the containers of the one before.
  const since = record.firstRun === undefined ? 0 : record.startTime;
  return membersOf(record).every(
    ({ kind, slot: { current, previous } }) =>
      kind !== 'app' || [current, previous].some((each) => each && each.startedAt > since),
  );
}

function isReady({ conditions }: RunRecord): boolean {
  return conditions.some(({ type, holds }) => type === 'Ready' && holds);
}
