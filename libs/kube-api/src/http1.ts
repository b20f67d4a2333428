import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import type { Scope } from '@caulk/scope';
import { type Carrier, type HttpRequest, type HttpResponse, Unprocessed } from './carrier.js';
import { KEEP_ALIVE_MS } from './dialer.js';

const MAX_IDLE_SOCKETS = 2;

/** For a server or load balancer without HTTP/2: a connection for each request under way. */
export class Http1Connections extends Agent implements Carrier {
  readonly #url: URL;
  readonly #dial: () => Promise<TLSSocket>;
  #first: TLSSocket | undefined;

  /** `first` is the connection on which the server declined HTTP/2. */
  constructor(url: URL, first: TLSSocket, dial: () => Promise<TLSSocket>) {
    super({ keepAlive: true, keepAliveMsecs: KEEP_ALIVE_MS, maxFreeSockets: MAX_IDLE_SOCKETS });
    this.#url = url;
    this.#first = first;
    this.#dial = dial;
  }

  override createConnection(
    _options: unknown,
    done: (error: Error | null, socket: Duplex) => void,
  ): Duplex | undefined {
    const first = this.#first;
    this.#first = undefined;
    if (first && !first.destroyed) return first;
    this.#dial().then((socket) => done(null, socket), done as (error: unknown) => void);
    return undefined;
  }

  hasRoomFor(): boolean {
    return true;
  }

  send(scope: Scope, { method, path, headers, body }: HttpRequest): Promise<HttpResponse> {
    const outgoing = request(this.#url, { agent: this, method, path, headers });
    let incoming: IncomingMessage | undefined;
    return new Promise((resolve, reject: (error: Error) => void) => {
      const unhook = scope.onAbort(() => {
        if (!incoming?.readableEnded) outgoing.destroy();
        if (!incoming) reject(scope.reason as Error);
      });
      outgoing.on('response', (response) => {
        incoming = response;
        resolve({
          status: response.statusCode ?? 0,
          retryAfter: response.headers['retry-after'],
          body: response,
          wasCut: () => !response.complete,
        });
      });
      outgoing.on('error', (error: NodeJS.ErrnoException) => {
        if (incoming) return;
        unhook();
        // The server closed an idle connection just as it was taken up.
        const stale = outgoing.reusedSocket && error.code === 'ECONNRESET';
        reject(stale ? new Unprocessed(error.message) : error);
      });
      outgoing.end(body);
    });
  }
}
