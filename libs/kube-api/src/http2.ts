import { type ClientHttp2Session, connect, constants, type Settings } from 'node:http2';
import { setImmediate } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { messageOf, type Scope, TimeoutError } from '@caulk/scope';
import { type Carrier, type HttpRequest, type HttpResponse, Unprocessed } from './carrier.js';
import { DIAL_TIMEOUT_MS } from './dialer.js';

const PING_PERIOD_MS = 30_000;
const PING_TIMEOUT_MS = 15_000;
/** Watches leave these free: the eight calls that may be under way, the Lease and the Node. */
const STREAMS_FOR_CALLS = 10;
/** With the default of 64 KiB, a large list would take a round trip for each. */
const STREAM_WINDOW_BYTES = 1024 * 1024;
const CONNECTION_WINDOW_BYTES = 8 * STREAM_WINDOW_BYTES;
const MAX_SESSION_MEGABYTES = 128;

/**
 * Code that an answer wakes runs inside Node's HTTP/2 parser. To end a stream and its session there
 * frees memory that the parser still uses, and the process crashes.
 */
const outsideParser = (end: () => void): Promise<void> => setImmediate().then(end);

/** One HTTP/2 connection, which ends with its scope, and ends its scope when it dies. */
export class Http2Connection implements Carrier {
  readonly scope: Scope;
  /** Resolves once the server has said how many streams it allows. */
  readonly ready: Promise<void>;
  readonly #session: ClientHttp2Session;
  readonly #onIdle: () => void;
  readonly #open = { call: 0, stream: 0 };
  #limit = 0;
  #pinging = false;
  #stopPings: (() => void) | undefined;

  constructor(scope: Scope, url: URL, socket: TLSSocket, onIdle: () => void) {
    this.scope = scope;
    this.#onIdle = onIdle;
    const session = (this.#session = connect(url.origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
      maxSessionMemory: MAX_SESSION_MEGABYTES,
    }));
    scope.defer(() => outsideParser(() => session.destroy()), 'http2-session');
    session.on('error', (error) => scope.end(error));
    session.on('close', () => scope.end());
    session.on('connect', () => {
      if (!session.destroyed) session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    });
    const greeted = new Promise<void>((resolve) => {
      session.on('remoteSettings', ({ maxConcurrentStreams = Infinity }: Settings) => {
        this.#limit = Math.max(1, maxConcurrentStreams);
        resolve();
      });
    });
    this.ready = scope.wait(greeted, DIAL_TIMEOUT_MS, 'its first frame');
    // Node closes the session only after it has told of the GOAWAY.
    session.on('goaway', () => queueMicrotask(() => this.#tellIfIdle()));
  }

  /** False after a GOAWAY. What is under way goes on, and the connection ends with the last of it. */
  get takesRequests(): boolean {
    return !this.scope.aborted && !this.#session.closed && !this.#session.destroyed;
  }

  hasRoomFor(kind: HttpRequest['kind']): boolean {
    const { call, stream } = this.#open;
    const kept = kind === 'call' ? 0 : Math.min(STREAMS_FOR_CALLS, Math.floor(this.#limit / 2));
    return this.takesRequests && stream + Math.max(call, kept) < this.#limit;
  }

  send(scope: Scope, { kind, method, path, headers, body }: HttpRequest): Promise<HttpResponse> {
    const stream = this.#session.request(
      { ...headers, ':method': method, ':path': path },
      { endStream: body === undefined },
    );
    this.#count(kind, 1);
    return new Promise((resolve, reject: (error: Error) => void) => {
      let answered = false;
      let failure: Error | undefined;
      const unhook = scope.onAbort(() => {
        if (!stream.closed && scope.reason instanceof TimeoutError) this.#ping();
        void outsideParser(() => {
          stream.close(constants.NGHTTP2_CANCEL);
          stream.destroy();
        });
      });
      stream.on('response', (head) => {
        answered = true;
        resolve({
          status: head[':status'] ?? 0,
          retryAfter: head['retry-after'],
          body: stream,
          wasCut: () => Boolean(stream.rstCode) || (this.#session.destroyed && !stream.closed),
        });
      });
      stream.on('error', (error: Error) => (failure = error));
      stream.on('close', () => {
        unhook();
        this.#count(kind, -1);
        this.#tellIfIdle();
        if (!answered) reject(this.#whyUnanswered(stream.rstCode, failure));
      });
      if (body !== undefined) stream.end(body);
    });
  }

  /** Only a watch needs regular pings: a call has its deadline, and an idle connection holds nothing up. */
  #count(kind: HttpRequest['kind'], change: number): void {
    this.#open[kind] += change;
    if (this.#open.stream > 0) {
      this.#stopPings ??= this.scope.every(PING_PERIOD_MS, () => this.#ping());
    } else {
      this.#stopPings?.();
      this.#stopPings = undefined;
    }
  }

  #whyUnanswered(code: number, failure: Error | undefined): Error {
    // Also what becomes of a request that crosses a GOAWAY.
    if (code === constants.NGHTTP2_REFUSED_STREAM) return new Unprocessed('it refused the stream');
    if (failure) return failure;
    const dead = this.scope.aborted && this.scope.reason instanceof TimeoutError;
    return new Error(dead ? messageOf(this.scope.reason) : 'the connection was closed');
  }

  #tellIfIdle(): void {
    if (this.#open.call + this.#open.stream > 0) return;
    // After a GOAWAY, Node would wait for the server to hang up, and no ping could be sent.
    if (this.takesRequests) this.#onIdle();
    else this.scope.end();
  }

  /** A link that drops packets would otherwise hold every request for as long as TCP retries. */
  #ping(): void {
    if (this.#pinging || !this.takesRequests) return;
    this.#pinging = true;
    const stopTimer = this.scope.after(PING_TIMEOUT_MS, () => {
      this.scope.end(new TimeoutError(`it did not answer a ping in ${PING_TIMEOUT_MS} ms`));
    });
    this.#session.ping(() => {
      this.#pinging = false;
      stopTimer();
    });
  }
}
