import { ADDRCONFIG, type LookupAddress, promises as dns } from 'node:dns';
import { stat } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { isIP, type TcpSocketConnectOpts } from 'node:net';
import { connect, type ConnectionOptions, createSecureContext, type TLSSocket } from 'node:tls';
import { coalesced, messageOf, ownSocket, type Scope, ScopedMap } from '@caulk/scope';
import type { Access } from './kubeconfig.js';

const KEEP_ALIVE_MS = 30_000;
const MAX_IDLE_SOCKETS = 2;

export interface HttpRequest {
  method: string;
  path: string;
  body?: string | undefined;
  contentType?: string | undefined;
}

/** Differs once any of the files has been replaced or rewritten. */
export async function fingerprintOf(files: readonly string[]): Promise<string> {
  const marks = files.map((file) =>
    stat(file, { bigint: true }).then(
      ({ ino, ctimeNs, size }) => `${ino}:${ctimeNs}:${size}`,
      () => 'absent',
    ),
  );
  return (await Promise.all(marks)).join();
}

class OwnedAgent extends Agent {
  readonly #dial: () => TLSSocket;

  constructor(dial: () => TLSSocket) {
    super({ keepAlive: true, keepAliveMsecs: KEEP_ALIVE_MS, maxFreeSockets: MAX_IDLE_SOCKETS });
    this.#dial = dial;
  }

  override createConnection(): TLSSocket {
    return this.#dial();
  }
}

/** The connections that share one set of credentials. They all end with its scope. */
export class Pool {
  readonly access: Access;
  readonly scope: Scope;
  readonly #url: URL;
  readonly #agent: Agent;
  readonly #calls = new ScopedMap<Scope, undefined>(() => this.#endIfDue());
  /** A lookup cannot be cancelled, and Node has two threads for all of them. This takes one. */
  readonly #lookUp: () => Promise<LookupAddress[]>;
  #retired = false;

  /** Throws if the certificate and key are not a pair. */
  constructor(parent: Scope, access: Access, earlier?: Pool) {
    const { ca, cert, key, serverName, insecure } = access;
    const url = new URL(access.server);
    const host = url.hostname.replace(/^\[|\]$/g, '');
    this.#lookUp =
      earlier?.access.server === access.server
        ? earlier.#lookUp
        : coalesced(() => dns.lookup(host, { all: true, hints: ADDRCONFIG }));
    const options: ConnectionOptions & TcpSocketConnectOpts = {
      host,
      port: Number(url.port || 443),
      autoSelectFamily: true,
      lookup: (_host, _options, done) => {
        this.#lookUp().then(
          (found) => done(null, found),
          (error: unknown) => done(error as Error, []),
        );
      },
      servername: serverName ?? (isIP(host) ? undefined : host),
      rejectUnauthorized: !insecure,
      // As in Go, an authority that is an intermediate is trusted by itself.
      secureContext: createSecureContext({ ca, cert, key, allowPartialTrustChain: true }),
    };
    this.access = access;
    this.#url = url;
    this.scope = parent.child('api-connections', url.host);
    this.#agent = new OwnedAgent(() =>
      ownSocket(this.scope, connect(options)).setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS),
    );
  }

  /** Puts off a retirement until `call` closes, so `call` must have a deadline. */
  keepFor(call: Scope): void {
    this.#calls.set(call, call, undefined);
  }

  /** Ends once the calls under way have. */
  retire(): void {
    this.#retired = true;
    this.#endIfDue();
  }

  #endIfDue(): void {
    if (this.#retired && this.#calls.size === 0) this.scope.end();
  }

  /** Resolves at the head of the response. What is unread when `scope` aborts is dropped. */
  send(scope: Scope, given: HttpRequest): Promise<IncomingMessage> {
    scope.throwIfAborted();
    const { method, path, body, contentType = 'application/json' } = given;
    const { token, server } = this.access;
    const outgoing = request(this.#url, {
      agent: this.#agent,
      method,
      path: this.#url.pathname.replace(/\/$/, '') + path,
      headers: {
        accept: 'application/json',
        'user-agent': 'caulk',
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body && { 'content-type': contentType, 'content-length': Buffer.byteLength(body) }),
      },
    });
    let incoming: IncomingMessage | undefined;
    const unhook = scope.onAbort(() => {
      if (!incoming?.readableEnded) outgoing.destroy();
    });
    return new Promise((resolve, reject: (error: Error) => void) => {
      outgoing.on('response', (response) => resolve((incoming = response)));
      outgoing.on('error', (error: NodeJS.ErrnoException) => {
        if (incoming) return;
        unhook();
        // The server closed an idle connection just as it was taken up.
        const stale = outgoing.reusedSocket && error.code === 'ECONNRESET' && !this.scope.aborted;
        const message = `cannot reach the API server at ${server} (${messageOf(error)})`;
        if (scope.aborted) reject(scope.reason as Error);
        else if (stale) resolve(this.send(scope, given));
        else reject(new Error(message, { cause: error }));
      });
      outgoing.end(body);
    });
  }
}
