import { NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import type { Definition } from './definitions.js';
import { BusError } from './errors.js';
import { bodyOf, errorOf, FRAME } from './frames.js';
import type { Link } from './link.js';
import { checkSize, pageBytes, Pages, sendPages } from './pages.js';
import type { Peers } from './peers.js';
import type { TransportMessage } from './transport.js';

const DEFAULT_TIMEOUT_MS = 10_000;
/** An owner takes a request up at once, unless it is frozen or died with it unread. */
const ACCEPT_TIMEOUT_MS = 5_000;
const UNREADABLE = 'sent a reply of an unknown kind: run the same version on both sides';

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
  readonly #waiting = new ScopedMap<string, (message: TransportMessage) => void>();
  #sent = 0;

  constructor(link: Link, peers: Peers) {
    this.#link = link;
    this.#peers = peers;
    this.#inbox = `${link.subjects.inbox(link.name)}.${link.uniqueId()}`;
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
    checkSize(`the ${name} request`, body.length);
    await using scope = link.scope.child('bus-request', name).endWith(signal);
    scope.throwIfAborted();
    const reply = `${this.#inbox}.${++this.#sent}`;
    const answer = this.#collect(scope, reply, definition, timeoutMs);
    scope.after(timeoutMs, () => {
      scope.end(new BusError('timeout', `${owner} did not answer ${name} in ${timeoutMs} ms`));
    });
    const lost = (): void => scope.end(new BusError('unavailable', 'the broker is away'));
    scope.on(link, 'down', lost);
    const subject = link.subjects.of(kind, definition);
    const request = { reply, timeoutMs };
    if (!link.connected) lost();
    else if (body.length > pageBytes(link)) await sendPages(link, scope, subject, body, request);
    else link.publish(subject, body, request);
    return await scope.wait(answer, NO_DEADLINE);
  }

  #collect(scope: Scope, reply: string, { owner }: Definition, timeoutMs: number): Promise<Buffer> {
    const away = (why: string): void => scope.end(new BusError('unavailable', `${owner} ${why}`));
    const pages = new Pages();
    let acceptedBy: string | undefined;
    const stopAcceptTimer =
      timeoutMs > ACCEPT_TIMEOUT_MS
        ? scope.after(ACCEPT_TIMEOUT_MS, () => away('does not answer'))
        : undefined;
    this.#peers.onHello(scope, owner, (epoch) => {
      if (acceptedBy !== undefined && acceptedBy !== epoch) away('restarted before it answered');
    });
    return new Promise((resolve) => {
      this.#waiting.set(scope, reply, ({ data, noResponders }) => {
        if (noResponders) return away('is not running');
        stopAcceptTimer?.();
        try {
          // A stand-in accepts with no epoch.
          if (data[0] === FRAME.accepted) acceptedBy = bodyOf(data).toString() || acceptedBy;
          else if (data[0] === FRAME.whole) resolve(bodyOf(data));
          else if (data[0] === FRAME.error) throw errorOf(bodyOf(data));
          else if (data[0] !== FRAME.page) throw new BusError('invalid', `${owner} ${UNREADABLE}`);
          else {
            const body = pages.add(data);
            if (body) resolve(body);
          }
        } catch (error) {
          scope.end(error);
        }
      });
    });
  }
}
