import { messageOf } from '@caulk/scope';
import { decode } from './codec.js';
import { BusError } from './errors.js';
import { type EventRecord, recordSchema } from './events.js';
import type { Link } from './link.js';
import type { HistoryLimits } from './transport.js';

/** Has the broker keep the events. Without that the bus works, but forgets. */
export async function keepHistory(link: Link, limits: HistoryLimits): Promise<void> {
  const { scope, subjects } = link;
  try {
    await link.connection.history?.keep(scope, subjects.stream, subjects.all('event'), limits);
  } catch (error) {
    if (scope.aborted) return;
    const message = `events may have no history (${messageOf(error)}): check that the broker has JetStream, and room on its disk`;
    link.notice({ kind: 'history', message });
  }
}

/** The kept events, oldest first. */
export async function readHistory(link: Link, since: Date | undefined): Promise<EventRecord[]> {
  const { history } = link.connection;
  if (!history) throw new BusError('unavailable', 'the transport keeps no event history');
  if (!link.connected) throw new BusError('unavailable', 'the broker is away');
  await using scope = link.scope.child('bus-history');
  const records: EventRecord[] = [];
  const schema = recordSchema<unknown>();
  for (const data of await history.read(scope, link.subjects.stream, since)) {
    link.guard(scope, () => records.push(decode(schema, data, 'an event in the history')));
  }
  return records;
}
