import { ADDRCONFIG, type LookupAddress, promises as dns } from 'node:dns';
import { once } from 'node:events';
import { connect as connectTcp, isIP, type Socket, type TcpSocketConnectOpts } from 'node:net';
import { connect, type ConnectionOptions, createSecureContext, type TLSSocket } from 'node:tls';
import { coalesced, ownSocket, type Scope } from '@caulk/scope';
import type { Access } from './kubeconfig.js';
import { type Endpoint, endpointOf, proxyFromEnvironment } from './proxy.js';
import { tunnel } from './tunnel.js';

export const KEEP_ALIVE_MS = 30_000;
export const DIAL_TIMEOUT_MS = 20_000;

/** Opens TLS connections to the API server, directly or through a proxy. */
export class Dialer {
  /** For messages. It has no password in it. */
  readonly route: string;
  readonly #server: Endpoint;
  readonly #serverName: string;
  readonly #proxy: URL | undefined;
  readonly #firstHop: Endpoint;
  readonly #tls: ConnectionOptions;
  /** A lookup cannot be cancelled, and Node has two threads for all of them. This takes one. */
  readonly #lookUp: () => Promise<LookupAddress[]>;

  /** Throws if the certificate and key are not a pair. */
  constructor(access: Access, earlier?: Dialer) {
    const { server, ca, cert, key, serverName, insecure, proxyUrl } = access;
    this.#server = endpointOf(new URL(server));
    this.#serverName = serverName ?? this.#server.host;
    const proxy = proxyUrl ? new URL(proxyUrl) : proxyFromEnvironment(this.#server, process.env);
    this.#proxy = proxy;
    this.route = proxy ? `${server} through the proxy ${proxy.host}` : server;
    const { host } = (this.#firstHop = proxy ? endpointOf(proxy) : this.#server);
    this.#lookUp =
      earlier && earlier.#firstHop.host === host
        ? earlier.#lookUp
        : coalesced(() => dns.lookup(host, { all: true, hints: ADDRCONFIG }));
    this.#tls = {
      rejectUnauthorized: !insecure,
      // As in Go, an authority that is an intermediate is trusted by itself.
      secureContext: createSecureContext({ ca, cert, key, allowPartialTrustChain: true }),
    };
  }

  /** `scope` is the connection's own: each ends with the other, and a failure ends it too. */
  async dial(scope: Scope, protocols: string[]): Promise<TLSSocket> {
    try {
      const socket = await scope.wait(
        this.#dial(scope, protocols),
        DIAL_TIMEOUT_MS,
        'a connection',
      );
      return socket.once('close', () => scope.end());
    } catch (error) {
      scope.end();
      throw error;
    }
  }

  async #dial(scope: Scope, protocols: string[]): Promise<TLSSocket> {
    const options: TcpSocketConnectOpts = {
      ...this.#firstHop,
      autoSelectFamily: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
      lookup: (_host, _options, done) => {
        this.#lookUp().then(
          (found) => done(null, found),
          (error: unknown) => done(error as Error, []),
        );
      },
    };
    let socket: Socket = ownSocket(scope, connectTcp(options));
    await once(socket, 'connect');
    if (this.#proxy?.protocol === 'https:') {
      socket = await this.#secure(scope, socket, this.#firstHop.host, ['http/1.1']);
    }
    if (this.#proxy) await tunnel(socket, this.#proxy, this.#server);
    return this.#secure(scope, socket, this.#serverName, protocols);
  }

  async #secure(
    scope: Scope,
    socket: Socket,
    host: string,
    protocols: string[],
  ): Promise<TLSSocket> {
    scope.throwIfAborted();
    const servername = isIP(host) ? undefined : host;
    const options = { ...this.#tls, socket, host, servername, ALPNProtocols: protocols };
    const secure = ownSocket(scope, connect(options));
    await once(secure, 'secureConnect');
    return secure;
  }
}
