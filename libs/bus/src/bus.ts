import type { Scope } from '@caulk/scope';
import { decode, encode } from './codec.js';
import type {
  EventDefinition,
  KeyedSnapshotDefinition,
  RequestDefinition,
  SnapshotDefinition,
} from './definitions.js';
import { type EventRecord, Publisher, subscribe } from './events.js';
import { fetchSnapshot, follow, type Followed } from './following.js';
import { keepHistory, readHistory } from './history.js';
import type { KeyedSource } from './keyed.js';
import { type BusOptions, Link } from './link.js';
import { Peers } from './peers.js';
import { Requester, type RequestOptions } from './requester.js';
import { respond } from './responder.js';
import { share, type Shared, type SharedKeyed, shareKeyed, type ShareOptions } from './sharing.js';
import { type StandIn, standIn } from './stand-in.js';
import type { HistoryLimits } from './transport.js';

export interface ConnectBusOptions extends BusOptions {
  /** Keep events in a JetStream stream with these limits. */
  history?: HistoryLimits;
}

/** Connects, or throws a `BusError`. From then on it reconnects until `owner` closes. */
export async function connectBus(owner: Scope, options: ConnectBusOptions): Promise<Bus> {
  const scope = owner.child('bus', options.name);
  try {
    const link = await Link.open(scope, options);
    const publisher = new Publisher(link);
    const prepare = async (): Promise<void> => {
      if (options.history) await keepHistory(link, options.history);
      publisher.resume();
    };
    scope.on(link, 'up', () => scope.task('bus-resume', '', prepare));
    const bus = new Bus(link, publisher);
    await prepare();
    return bus;
  } catch (error) {
    await scope.close();
    throw error;
  }
}

export class Bus {
  readonly #link: Link;
  readonly #publisher: Publisher;
  readonly #peers: Peers;
  readonly #requester: Requester;

  /** @internal */
  constructor(link: Link, publisher: Publisher) {
    this.#link = link;
    this.#publisher = publisher;
    this.#peers = new Peers(link);
    this.#requester = new Requester(link, this.#peers);
  }

  get connected(): boolean {
    return this.#link.connected;
  }

  /** Never waits and never throws for the broker's sake: an event is a hint. */
  publish<Payload>(event: EventDefinition<Payload>, payload: NoInfer<Payload>): void {
    this.#publisher.publish(event, payload);
  }

  subscribe<Payload>(
    scope: Scope,
    event: EventDefinition<Payload>,
    listener: (payload: Payload, record: EventRecord<Payload>) => void,
  ): void {
    subscribe(this.#link, scope, event, (record) => listener(record.payload, record));
  }

  /** Every event in the namespace, with its payload unchecked. */
  subscribeAll(scope: Scope, listener: (record: EventRecord) => void): void {
    subscribe(this.#link, scope, undefined, listener);
  }

  /** The kept events, oldest first. */
  history({ since }: { since?: Date | undefined } = {}): Promise<EventRecord[]> {
    return readHistory(this.#link, since);
  }

  /** Rejects with a `BusError`, at once if the owner or the broker is away or restarts. */
  async request<Request, Reply>(
    definition: RequestDefinition<Request, Reply>,
    request: NoInfer<Request>,
    options: RequestOptions = {},
  ): Promise<Reply> {
    const reply = await this.#requester.ask('request', definition, encode(request), options);
    return decode(definition.reply, reply, `the reply to ${definition.name}`);
  }

  /** Each request runs in its own scope, which aborts at the requester's deadline. */
  handle<Request, Reply>(
    scope: Scope,
    definition: RequestDefinition<Request, Reply>,
    handler: (request: Request, scope: Scope) => NoInfer<Reply> | Promise<NoInfer<Reply>>,
  ): void {
    respond(this.#link, scope, 'request', definition, async (body, callScope) => {
      const request = decode(definition.request, body, `a ${definition.name} request`);
      return encode(await handler(request, callScope));
    });
  }

  /** Holds these requests while their owner is not running, and calls `onRequest` to have it started. */
  standIn(
    scope: Scope,
    definitions: readonly RequestDefinition<unknown, unknown>[],
    onRequest: () => void,
  ): StandIn {
    return standIn(this.#link, scope, definitions, onRequest);
  }

  /** Offers a state to others. `read` returns undefined for "not ready". */
  share<State>(
    scope: Scope,
    definition: SnapshotDefinition<State>,
    read: () => NoInfer<State> | undefined,
    options: ShareOptions = {},
  ): Shared {
    return share(this.#link, scope, definition, read, options);
  }

  /** Offers a state whose followers are sent only the entries that have changed. */
  shareKeyed<Entry, Rest extends object>(
    scope: Scope,
    definition: KeyedSnapshotDefinition<unknown, Entry, Rest>,
    source: KeyedSource<NoInfer<Entry>, NoInfer<Rest>>,
    options: ShareOptions = {},
  ): SharedKeyed {
    return shareKeyed(this.#link, scope, definition, source, options);
  }

  /** Reads a state once. */
  async fetch<State>(
    definition: SnapshotDefinition<State>,
    options: RequestOptions = {},
  ): Promise<State> {
    return (await fetchSnapshot(this.#requester, definition, options)).state;
  }

  /** Keeps a copy of a state current. `onState` sees states in order, though not every one. */
  follow<State>(
    scope: Scope,
    definition: SnapshotDefinition<State>,
    onState: (state: State) => void = () => undefined,
  ): Followed<State> {
    const parts = { link: this.#link, peers: this.#peers, requester: this.#requester };
    return follow(parts, scope, definition, onState);
  }

  /** Tells the others that this service's handlers are in place, now and after each reconnect. */
  announce(): void {
    this.#peers.announce();
  }

  /** Calls `listener` when `owner` is reachable anew. Use it to cut a backoff short. */
  onReturn(scope: Scope, owner: string, listener: () => void): void {
    this.#peers.onReturn(scope, owner, listener);
  }

  /** Resolves when the broker has taken in every message and subscription so far. */
  flush(): Promise<void> {
    return this.#link.flush(this.#link.scope);
  }
}
