import type { EventDefinition } from '@caulk/bus';
import {
  containerExited,
  containerStarted,
  podReadinessChanged,
  podStarted,
  podStopping,
  podTerminated,
} from '@caulk/contracts';
import type { Service } from '@caulk/service';
import { membersOf } from './plan.js';
import { identityOf, type RunRecord } from './record.js';

const MAX_MESSAGE_LENGTH = 2_000;

/** Publishes a lifecycle event, and logs it. */
export function announce<Payload extends object>(
  { bus, log }: Pick<Service, 'bus' | 'log'>,
  event: EventDefinition<Payload>,
  payload: NoInfer<Payload>,
  level: 'info' | 'warn' = 'info',
): void {
  bus.publish(event, payload);
  const { pod, ...rest } = payload as { pod: { namespace: string; name: string } };
  log[level]({ pod: `${pod.namespace}/${pod.name}`, ...rest }, event.name.replaceAll('-', ' '));
}

/** A probe's output or a runtime's error can be of any length. */
export function shortened(message: string): string {
  return message.length > MAX_MESSAGE_LENGTH ? `${message.slice(0, MAX_MESSAGE_LENGTH)}…` : message;
}

/** For telling a new failure from a repeat: the runtime's errors name a new ID each time. */
export function withoutIds(message: string): string {
  return message.replace(/[0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g, '');
}

/** Events come from the difference between two records, so a restart does not repeat them. */
export function announceChanges(service: Service, before: RunRecord, after: RunRecord): void {
  const about = { run: after.run, pod: identityOf(after.pod) };
  if (after.stop && after.stop.deadline !== before.stop?.deadline) {
    const deadline = new Date(after.stop.deadline).toISOString();
    announce(service, podStopping, { ...about, reason: after.stop.reason, deadline });
  }
  for (const [index, { name, current }] of after.slots.entries()) {
    if (!current) continue;
    const { id, attempt, state, exitCode, reason, startedAt } = current;
    const earlier = before.slots[index]?.current;
    const isNew = earlier?.id !== id;
    const subject = { ...about, container: name, containerId: id };
    if (isNew && startedAt > 0) {
      announce(service, containerStarted, { ...subject, restartCount: attempt });
    }
    if (state === 'exited' && (isNew || earlier.state !== 'exited')) {
      announce(service, containerExited, { ...subject, exitCode, reason });
    }
  }
  if (!after.stop && hasStarted(after) && !hasStarted(before)) announce(service, podStarted, about);
  if (isReady(after) !== isReady(before)) {
    announce(service, podReadinessChanged, { ...about, ready: isReady(after) });
  }
  if (after.outcome && !before.outcome) {
    const reason = after.stop?.reason ?? '';
    announce(service, podTerminated, { ...about, reason, phase: after.outcome });
  }
}

function hasStarted(record: RunRecord): boolean {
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
