import type { Scope } from '@caulk/scope';
import { decode, encode } from './codec.js';
import type { EventDefinition, Schema } from './definitions.js';
import type { Link } from './link.js';

const MAX_UNSENT = 1_000;

/** An event as it travels and as the history keeps it. */
export interface EventRecord<Payload = unknown> {
  /** The same in every copy of one event. */
  id: string;
  /** RFC 3339, by the owner's clock. */
  time: string;
  owner: string;
  name: string;
  version: number;
  payload: Payload;
}

const RECORD_FIELDS = {
  id: 'string',
  time: 'string',
  owner: 'string',
  name: 'string',
  version: 'number',
};

export function recordSchema<Payload>(payload?: Schema<Payload>): Schema<EventRecord<Payload>> {
  return {
    parse(input) {
      const fields = Object(input) as Record<string, unknown>;
      for (const [field, type] of Object.entries(RECORD_FIELDS)) {
        if (typeof fields[field] !== type) throw new Error(`${field} is not a ${type}`);
      }
      const record = input as EventRecord<Payload>;
      return payload ? { ...record, payload: payload.parse(record.payload) } : record;
    },
  };
}

/** Publishes events. While the broker is away it keeps the newest thousand. */
export class Publisher {
  readonly #link: Link;
  readonly #unsent: [subject: string, data: Buffer][] = [];
  #holding = false;

  constructor(link: Link) {
    this.#link = link;
    link.scope.on(link, 'down', () => (this.#holding = true));
  }

  publish<Payload>(event: EventDefinition<Payload>, payload: Payload): void {
    const link = this.#link;
    const { owner, name, version } = event;
    const time = new Date(link.scope.clock.now()).toISOString();
    const data = encode({ id: link.uniqueId(), time, owner, name, version, payload });
    const subject = link.subjects.of('event', event);
    if (!this.#holding && data.length <= link.maxPayload) {
      link.publish(subject, data);
    } else if (!this.#holding) {
      link.notice({ kind: 'dropped', message: `dropped a ${name} event of ${data.length} bytes` });
    } else if (this.#unsent.push([subject, data]) > MAX_UNSENT) {
      this.#unsent.shift();
      link.notice({ kind: 'dropped', message: 'dropped the oldest event, as the broker is away' });
    }
  }

  /** Called after a reconnect, once the history is there to take the events. */
  resume(): void {
    const link = this.#link;
    if (!link.connected) return;
    this.#holding = false;
    for (const [subject, data] of this.#unsent.splice(0)) {
      if (data.length <= link.maxPayload) link.publish(subject, data);
    }
  }
}

export function subscribe<Payload>(
  link: Link,
  scope: Scope,
  event: EventDefinition<Payload> | undefined,
  listener: (record: EventRecord<Payload>) => void,
): void {
  const schema = recordSchema(event?.payload);
  const subject = event ? link.subjects.of('event', event) : link.subjects.all('event');
  link.subscribe(scope, subject, (message) => {
    listener(decode(schema, message.data, `an event on ${message.subject}`));
  });
}
