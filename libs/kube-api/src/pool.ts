import { messageOf, NO_DEADLINE, type Scope, ScopeClosedError, ScopedMap } from '@caulk/scope';
import { type Carrier, type HttpRequest, type HttpResponse, Unprocessed } from './carrier.js';
import { Dialer } from './dialer.js';
import { Http1Connections } from './http1.js';
import { Http2Connection } from './http2.js';
import type { Access } from './kubeconfig.js';

const MAX_TRIES = 5;

/**
 * The connections that share one set of credentials. They all end with its scope. With HTTP/2
 * there is one, and another only while the server's limit of streams needs it.
 */
export class Pool {
  readonly access: Access;
  readonly url: URL;
  readonly scope: Scope;
  readonly #dialer: Dialer;
  readonly #calls = new ScopedMap<Scope, undefined>(() => this.#endIfDue());
  /** Oldest first, so that watches gather on the first few as they are renewed. */
  readonly #carriers = new ScopedMap<Carrier, undefined>();
  #connecting: Promise<void> | undefined;
  #retired = false;

  /** Throws if the certificate and key are not a pair. */
  constructor(parent: Scope, access: Access, earlier?: Pool) {
    this.access = access;
    this.url = new URL(access.server);
    this.#dialer = new Dialer(access, earlier && earlier.#dialer);
    this.scope = parent.child('api-connections', this.url.host);
  }

  /** Ends once the calls under way have. */
  retire(): void {
    this.#retired = true;
    this.#endIfDue();
  }

  /** Resolves at the head of the response. For a call, `scope` must have a deadline. */
  async send(scope: Scope, given: HttpRequest): Promise<HttpResponse> {
    const request = { ...given, path: this.url.pathname.replace(/\/$/, '') + given.path };
    if (request.kind === 'call') this.#calls.set(scope, scope, undefined);
    for (let tries = 1; ; tries++) {
      try {
        return await this.#sendOnce(scope, request);
      } catch (cause) {
        scope.throwIfAborted();
        if (cause instanceof Unprocessed && tries < MAX_TRIES && !this.scope.aborted) continue;
        const why =
          cause instanceof ScopeClosedError ? 'the connection was closed' : messageOf(cause);
        throw new Error(`cannot reach the API server at ${this.#dialer.route} (${why})`, { cause });
      }
    }
  }

  #endIfDue(): void {
    if (this.#retired && this.#calls.size === 0) this.scope.end();
  }

  async #sendOnce(scope: Scope, request: HttpRequest): Promise<HttpResponse> {
    for (;;) {
      scope.throwIfAborted();
      const carrier = [...this.#carriers.keys()].find((each) => each.hasRoomFor(request.kind));
      if (carrier) return carrier.send(scope, request);
      this.#connecting ??= this.#connect().finally(() => (this.#connecting = undefined));
      await scope.wait(this.#connecting, NO_DEADLINE);
    }
  }

  async #connect(): Promise<void> {
    const newScope = (): Scope => this.scope.child('api-connection');
    const scope = newScope();
    const socket = await this.#dialer.dial(scope, ['h2', 'http/1.1']);
    try {
      if (socket.alpnProtocol !== 'h2') {
        const dial = (): ReturnType<Dialer['dial']> => this.#dialer.dial(newScope(), ['http/1.1']);
        this.#carriers.set(this.scope, new Http1Connections(this.url, socket, dial), undefined);
        return;
      }
      const connection: Http2Connection = new Http2Connection(scope, this.url, socket, () =>
        this.#dropIfSpare(connection),
      );
      await connection.ready;
      if (!connection.takesRequests) throw new Unprocessed('it is going away');
      this.#carriers.set(scope, connection, undefined);
    } catch (error) {
      scope.end();
      throw error;
    }
  }

  #dropIfSpare(idle: Http2Connection): void {
    const others = [...this.#carriers.keys()].filter((each) => each !== idle);
    if (others.some((each) => each.hasRoomFor('call'))) idle.scope.end();
  }
}
