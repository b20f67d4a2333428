import type { EventDefinition, RequestDefinition, SnapshotDefinition } from './definitions.js';
import { Subjects } from './subjects.js';

/** One client of a bus, and what it uses of the others. What it owns goes by its name. */
export interface BusClient {
  /** The `name` that it connects with. */
  name: string;
  uses: readonly (
    EventDefinition<unknown> | RequestDefinition<unknown, unknown> | SnapshotDefinition<unknown>
  )[];
  /** It connects with the `history` option. */
  keepsHistory?: boolean;
  /** It calls `subscribeAll` or `history`. */
  readsAllEvents?: boolean;
}

/** A user's `permissions` in nats-server's configuration. All else is refused. */
export interface BusPermissions {
  publish: string[];
  subscribe: string[];
}

/** The subjects that `client` needs on a bus that it shares with `clients`. */
export function permissionsFor(
  namespace: readonly string[],
  client: BusClient,
  clients: readonly BusClient[],
): BusPermissions {
  const subjects = new Subjects(namespace);
  const { name } = client;
  const inboxOf = (owner: string): string => `${subjects.inbox(owner)}.>`;
  const askers = clients.filter(({ uses }) =>
    uses.some((used) => used.owner === name && !('payload' in used)),
  );
  const publish = [
    subjects.all('event', name),
    subjects.all('changed', name),
    subjects.hello(name),
    ...askers.map((asker) => inboxOf(asker.name)),
  ];
  const subscribe = [
    subjects.all('event', name),
    subjects.all('request', name),
    subjects.all('snapshot', name),
    subjects.hello(),
    inboxOf(name),
  ];
  for (const used of client.uses) {
    if ('payload' in used) subscribe.push(subjects.of('event', used));
    if ('request' in used) publish.push(subjects.of('request', used));
    if ('state' in used) {
      publish.push(subjects.of('snapshot', used));
      subscribe.push(subjects.of('changed', used));
    }
  }
  if (client.keepsHistory) publish.push(`$JS.API.STREAM.CREATE.${subjects.stream}`);
  if (client.readsAllEvents) {
    subscribe.push(subjects.all('event'));
    publish.push(`$JS.API.CONSUMER.CREATE.${subjects.stream}`);
  }
  return { publish: [...new Set(publish)], subscribe: [...new Set(subscribe)] };
}
