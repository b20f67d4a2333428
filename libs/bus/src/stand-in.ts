import { type Scope, ScopedMap } from '@caulk/scope';
import type { Definition } from './definitions.js';
import { errorFrame, FRAME, frame } from './frames.js';
import type { Link } from './link.js';

/** Of messages: a large request is several. */
const MAX_HELD = 1_024;
const DEFAULT_TIMEOUT_MS = 10_000;

export interface StandIn {
  /** The owner is there: it gets the requests that are still waited for, and answers them itself. */
  handOver(): void;
  /** The owner will not come: the requests fail as `unavailable`. */
  refuse(message: string): void;
}

interface Held {
  subject: string;
  data: Uint8Array;
  reply: string;
  deadline: number;
}

/** Holds the requests to an owner that is started only when there is one. */
export function standIn(
  link: Link,
  owner: Scope,
  definitions: readonly Definition[],
  onRequest: () => void,
): StandIn {
  const scope = owner.child('bus-stand-in');
  const { clock } = scope;
  const held = new ScopedMap<Held, undefined>();
  const fail = (reply: string, message: string): void => {
    link.publish(reply, errorFrame('unavailable', message, link.maxPayload));
  };
  for (const definition of definitions) {
    const subject = link.subjects.of('request', definition);
    link.subscribe(scope, subject, ({ data, reply, timeoutMs = 0 }) => {
      if (!reply) return;
      if (held.size >= MAX_HELD) return fail(reply, `${definition.owner} is still starting`);
      const waitMs = timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS;
      const holder = scope.child('held-request', definition.name);
      holder.after(waitMs, () => holder.end());
      held.set(holder, { subject, data, reply, deadline: clock.monotonic() + waitMs }, undefined);
      // With no epoch, so that the owner's hello is not taken for a restart.
      link.publish(reply, frame(FRAME.accepted));
      onRequest();
    });
  }
  const withdraw = (): Held[] => {
    const requests = [...held.keys()];
    scope.end();
    return requests;
  };
  return {
    handOver() {
      for (const { subject, data, reply, deadline } of withdraw()) {
        const timeoutMs = Math.max(1, Math.ceil(deadline - clock.monotonic()));
        link.publish(subject, data, { reply, timeoutMs });
      }
    },
    refuse(message) {
      for (const { reply } of withdraw()) fail(reply, message);
    },
  };
}
