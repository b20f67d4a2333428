import { type Scope, ScopedMap } from '@caulk/scope';
import { createInbox, headers, type Msg } from 'nats';
import type { Definition } from './definitions.js';
import { BusError } from './errors.js';
import { errorOf, FRAME, MAX_REPLY_BYTES, TIMEOUT_HEADER } from './frames.js';
import type { Link } from './link.js';
import type { Peers } from './peers.js';

const DEFAULT_TIMEOUT_MS = 10_000;
/** An owner takes a request up at once, unless it is frozen or died with it unread. */
const ACCEPT_TIMEOUT_MS = 5_000;
const NO_RESPONDERS = 503;
const HEADER_ROOM_BYTES = 256;

export interface RequestOptions {
  /** 10 s by default. */
  timeoutMs?: number | undefined;
  /** Stops the wait. The handler goes on until its deadline. */
  signal?: AbortSignal | undefined;
}

/** Sends requests, and fails them as soon as it is clear that no answer will come. */
export class Requester {
  readonly #link: Link;
  readonly #peers: Peers;
  readonly #inbox: string;
  readonly #waiting = new ScopedMap<string, (message: Msg) => void>();
  #sent = 0;

  constructor(link: Link, peers: Peers) {
    this.#link = link;
    this.#peers = peers;
    this.#inbox = createInbox(link.subjects.inbox(link.name));
    link.subscribe(link.scope, `${this.#inbox}.*`, (message) => {
      this.#waiting.get(message.subject)?.(message);
    });
  }

  async ask(
    kind: 'request' | 'snapshot',
    definition: Definition,
    body: Buffer,
    { timeoutMs = DEFAULT_TIMEOUT_MS, signal }: RequestOptions,
  ): Promise<Buffer> {
    const link = this.#link;
    const { owner, name } = definition;
    if (body.length > link.maxPayload - HEADER_ROOM_BYTES && link.connected) {
      const sizes = `${body.length} bytes, and the broker's limit is ${link.maxPayload}`;
      throw new BusError('invalid', `the ${name} request has ${sizes}`);
    }
    await using scope = link.scope.child('bus-request', name).endWith(signal);
    scope.throwIfAborted();
    const reply = `${this.#inbox}.${++this.#sent}`;
    const answer = this.#collect(scope, reply, definition, timeoutMs);
    scope.after(timeoutMs, () => {
      scope.end(new BusError('timeout', `${owner} did not answer ${name} in ${timeoutMs} ms`));
    });
    const lost = (): void => scope.end(new BusError('unavailable', 'the broker is away'));
    scope.on(link, 'down', lost);
    const header = headers();
    header.set(TIMEOUT_HEADER, String(timeoutMs));
    if (!link.publish(link.subjects.of(kind, definition), body, { reply, headers: header })) lost();
    return await scope.wait(answer, Infinity);
  }

  #collect(scope: Scope, reply: string, { owner }: Definition, timeoutMs: number): Promise<Buffer> {
    const away = (why: string): void => scope.end(new BusError('unavailable', `${owner} ${why}`));
    const pages: Buffer[] = [];
    let bytes = 0;
    let acceptedBy: string | undefined;
    const stopAcceptTimer =
      timeoutMs > ACCEPT_TIMEOUT_MS
        ? scope.after(ACCEPT_TIMEOUT_MS, () => away('does not answer'))
        : undefined;
    this.#peers.onHello(scope, owner, (epoch) => {
      if (acceptedBy !== undefined && acceptedBy !== epoch) away('restarted before it answered');
    });
    return new Promise((resolve) => {
      this.#waiting.set(scope, reply, ({ data, headers: status }) => {
        if (status?.code === NO_RESPONDERS) return away('is not running');
        const body = Buffer.from(data.subarray(1));
        if (data[0] === FRAME.accepted) {
          stopAcceptTimer?.();
          acceptedBy = body.toString();
        } else if (data[0] === FRAME.error) {
          scope.end(errorOf(body));
        } else if ((bytes += body.length) > MAX_REPLY_BYTES) {
          scope.end(new BusError('invalid', `${owner}'s reply is over ${MAX_REPLY_BYTES} bytes`));
        } else {
          pages.push(body);
          if (data[0] === FRAME.lastPage) resolve(Buffer.concat(pages));
        }
      });
    });
  }
}
