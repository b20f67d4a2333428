import type { EventDefinition } from '@caulk/bus';
import { podWarning } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';
import { identityOf } from './identity.js';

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

/** For what is wrong with a pod that runs all the same. */
export function warnAbout(
  service: Pick<Service, 'bus' | 'log'>,
  pod: Pod,
  reason: string,
  message: string,
): void {
  announce(
    service,
    podWarning,
    { pod: identityOf(pod), reason, message: shortened(message) },
    'warn',
  );
}
