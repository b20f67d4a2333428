import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import { AckPolicy, createInbox, DeliverPolicy, DiscardPolicy, nanos, StorageType } from 'nats';
import { decode } from './codec.js';
import { BusError } from './errors.js';
import { type EventRecord, recordSchema } from './events.js';
import { FLUSH_TIMEOUT_MS, type Link } from './link.js';

export interface HistoryLimits {
  maxBytes: number;
  maxAgeMs: number;
}

/** Makes the JetStream stream that keeps the events. Without it the bus works, but forgets. */
export async function keepHistory(link: Link, limits: HistoryLimits): Promise<void> {
  try {
    const manager = await link.nats.jetstreamManager({ checkAPI: false });
    const config = {
      name: link.subjects.stream,
      subjects: [link.subjects.all('event')],
      storage: StorageType.File,
      discard: DiscardPolicy.Old,
      max_bytes: limits.maxBytes,
      max_age: nanos(limits.maxAgeMs),
    };
    await link.scope.wait(manager.streams.add(config), FLUSH_TIMEOUT_MS, 'JetStream');
  } catch (error) {
    if (link.scope.aborted) return;
    const message = `events may have no history (${messageOf(error)}): check that the broker has JetStream, and room on its disk`;
    link.notice({ kind: 'history', message });
  }
}

/** The kept events, oldest first. The stream's size limit bounds them. */
export async function readHistory(link: Link, since: Date | undefined): Promise<EventRecord[]> {
  if (!link.connected) throw new BusError('unavailable', 'the broker is away');
  await using scope = link.scope.child('bus-history');
  const records: EventRecord[] = [];
  const schema = recordSchema<unknown>();
  const arrived = new Wakeup();
  const progress = { complete: false };
  const inbox = createInbox(link.subjects.inbox(link.name));
  link.subscribe(scope, inbox, ({ data, reply = '' }) => {
    // The last token of a delivery's reply subject is how many are still to come.
    progress.complete ||= reply.endsWith('.0');
    arrived.notify();
    records.push(decode(schema, data, 'an event in the history'));
  });
  if ((await startDelivery(link, scope, inbox, since)) === 0) return records;
  while (!progress.complete) {
    if (!(await arrived.wait(scope, FLUSH_TIMEOUT_MS))) {
      throw new BusError('timeout', 'the broker stopped sending the event history');
    }
  }
  return records;
}

/** Returns how many events there are. The consumer ends by itself once nobody listens. */
async function startDelivery(
  link: Link,
  scope: Scope,
  inbox: string,
  since: Date | undefined,
): Promise<number> {
  try {
    const manager = await link.nats.jetstreamManager({ checkAPI: false });
    const added = manager.consumers.add(link.subjects.stream, {
      // eslint-disable-next-line @typescript-eslint/no-deprecated -- a pull consumer's close can hang
      deliver_subject: inbox,
      ack_policy: AckPolicy.None,
      deliver_policy: since ? DeliverPolicy.StartTime : DeliverPolicy.All,
      ...(since && { opt_start_time: since.toISOString() }),
      inactive_threshold: nanos(1_000),
      mem_storage: true,
    });
    const consumer = await scope.wait(added, FLUSH_TIMEOUT_MS, 'JetStream');
    return consumer.num_pending + consumer.delivered.consumer_seq;
  } catch (cause) {
    const message = `the broker has no event history (${messageOf(cause)})`;
    throw new BusError('unavailable', message, { cause });
  }
}
