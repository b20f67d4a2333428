import { createServer } from 'node:http';
import { ownServer } from '@caulk/scope';
import { apiAddressOf, type Service } from '@caulk/service';
import { Dispatcher, type Guard } from './dispatch.js';
import { listenOnApiAddress } from './listen.js';
import type { Route } from './route.js';

const MAX_CONNECTIONS = 64;
const REQUEST_TIMEOUT_MS = 10_000;
const KEEP_ALIVE_MS = 90_000;

const ANYONE: Guard = {
  authenticate: () => Promise.resolve({ name: 'system:anonymous', groups: [] }),
  authorize: () => Promise.resolve(),
};

/** Plain HTTP with no credentials, so it is given only the routes that are marked for it. */
export async function serveReadOnly(service: Service, routes: readonly Route[]): Promise<void> {
  const { scope, config, log } = service;
  const server = createServer({
    headersTimeout: REQUEST_TIMEOUT_MS,
    requestTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: REQUEST_TIMEOUT_MS,
    keepAliveTimeout: KEEP_ALIVE_MS,
  });
  server.maxConnections = MAX_CONNECTIONS;
  ownServer(scope.child('read-only-server'), server);
  const served = routes.filter(({ readOnly }) => readOnly);
  const dispatcher = new Dispatcher(service, scope.child('read-only-calls'), served, ANYONE);
  server.on('request', (request, response) => dispatcher.request(request, response));
  const port = await listenOnApiAddress(service, server, config.readOnlyPort, '--read-only-port');
  log.warn(
    { address: apiAddressOf(config), port },
    "anyone who can reach the read-only port can read the pods' specs: set --read-only-port=0 to close it",
  );
}
