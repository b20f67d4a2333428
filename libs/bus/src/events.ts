import type { Scope } from '@caulk/scope';
import { decode, encode } from './codec.js';
import type { EventDefinition, Schema } from './definitions.js';
import type { Link } from './link.js';

const MAX_UNSENT = 1_000;
/** The least leaves names and IDs whole. */
const TEXT_LENGTHS = [4_096, 1_024, 256];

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
    const record = { id: link.uniqueId(), time, owner, name, version, payload };
    const data = encodeWithin(link.maxPayload, record, event.payload);
    const subject = link.subjects.of('event', event);
    if (!this.#holding || data.length > link.maxPayload) {
      this.#send(subject, data);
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
    for (const [subject, data] of this.#unsent.splice(0)) this.#send(subject, data);
  }

  #send(subject: string, data: Buffer): void {
    const link = this.#link;
    if (data.length <= link.maxPayload) return void link.publish(subject, data);
    const message = `dropped an event of ${data.length} bytes on ${subject}: raise the broker's max_payload`;
    link.notice({ kind: 'dropped', message });
  }
}

/**
 * An event may quote what a user wrote, at any length. Its long texts are then cut, since in pages
 * it would push all else out of the history. The result is too large if no valid cut is enough.
 */
function encodeWithin(limit: number, record: EventRecord, schema: Schema<unknown>): Buffer {
  const whole = encode(record);
  if (whole.length <= limit) return whole;
  for (const length of TEXT_LENGTHS) {
    const cut = (_key: string, value: unknown): unknown =>
      typeof value === 'string' && value.length > length ? shortened(value, length) : value;
    const data = Buffer.from(JSON.stringify(record, cut));
    if (data.length > limit) continue;
    try {
      decode(recordSchema(schema), data, 'the event');
      return data;
    } catch {
      break;
    }
  }
  return whole;
}

/** Keeps both ends, as a message often has its subject first and its cause last. */
function shortened(text: string, length: number): string {
  const gap = ` [${text.length - length} characters left out] `;
  return text.slice(0, length / 2) + gap + text.slice(-length / 2);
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
