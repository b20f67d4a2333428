import { createServer } from 'node:https';
import { getApiAccess } from '@caulk/contracts';
import { ownServer } from '@caulk/scope';
import { apiAddressOf, Counter, type Service } from '@caulk/service';
import { curveList } from '../access/ciphers.js';
import {
  accessTo,
  keepCredentialsFresh,
  loadCredentials,
  reachableHost,
} from '../access/credentials.js';
import { type AccessPolicy, authenticate, authorize } from '../access/gate.js';
import { Dispatcher } from './dispatch.js';
import { listenOnApiAddress } from './listen.js';
import type { Route } from './route.js';

/** Beside the streams, so that a node at its limit can still say so. */
const SPARE_CONNECTIONS = 256;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const KEEP_ALIVE_MS = 90_000;
/** A command travels in the URL. */
const MAX_HEADER_BYTES = 256 * 1024;

/** Serves `routes` over TLS, and tells `caulk kubeconfig` how to reach them. */
export async function serveApi(
  service: Service,
  routes: readonly Route[],
  policy: AccessPolicy,
): Promise<void> {
  const { scope, config, bus, log } = service;
  const address = apiAddressOf(config);
  const host = reachableHost(address);
  let credentials = await loadCredentials(service, host);
  const { lacking } = curveList(config.tlsCurvePreferences);
  if (lacking.length > 0)
    log.warn(
      `this Node.js lacks ${lacking.join(', ')} of tlsCurvePreferences: the API offers the rest`,
    );
  const server = createServer({
    ...credentials.tls,
    requestCert: true,
    rejectUnauthorized: false,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    headersTimeout: HANDSHAKE_TIMEOUT_MS,
    requestTimeout: 3 * HANDSHAKE_TIMEOUT_MS,
    // Node checks even with no connection open, so a shorter period would wake an idle agent.
    connectionsCheckingInterval: HANDSHAKE_TIMEOUT_MS,
    keepAliveTimeout: KEEP_ALIVE_MS,
    maxHeaderSize: MAX_HEADER_BYTES,
    // The kernel finds a vanished client of a quiet log or watch, which have no pings.
    keepAlive: true,
    keepAliveInitialDelay: config.streamStallTimeoutMs,
    noDelay: true,
  });
  server.maxConnections = config.maxStreams + SPARE_CONNECTIONS;
  const dropped = new Counter({
    name: 'caulk_api_dropped_connections_total',
    help: 'Connections that were closed at once, as the API had its most.',
    registers: [service.metrics],
  });
  server.on('drop', () => dropped.inc());
  ownServer(scope.child('https-server'), server);
  // Newer than the server's scope, so streams say their last word before its sockets close.
  const dispatcher = new Dispatcher(service, scope.child('https-calls'), routes, {
    authenticate: (call, request) => authenticate(call, policy, request),
    authorize: (call, ...asked) => authorize(call, policy, ...asked),
  });
  server.on('request', (request, response) => dispatcher.request(request, response));
  server.on('upgrade', (request, socket, head) => dispatcher.upgrade({ request, socket, head }));
  const port = await listenOnApiAddress(service, server, config.port, '--port');
  keepCredentialsFresh(service, host, credentials, (fresh) => {
    server.setSecureContext(fresh.tls);
    credentials = fresh;
  });
  bus.handle(scope, getApiAccess, () => accessTo(host, port, credentials));
  log.info({ address, port }, 'serving the API');
}
