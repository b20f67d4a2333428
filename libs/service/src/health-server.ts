import { createServer } from 'node:http';
import { messageOf, ownServer, type Scope } from '@caulk/scope';
import { listenOn } from './listen.js';
import { METRICS_CONTENT_TYPE } from './metrics.js';

const MAX_CONNECTIONS = 64;

/** Each check gives the reason why it fails, or undefined. */
export interface HealthPages {
  '/healthz': () => Promise<string | undefined> | string | undefined;
  '/readyz': () => Promise<string | undefined> | string | undefined;
  '/metrics': () => Promise<string>;
}

/** Plain HTTP, for kubeadm, a container's health check and a local Prometheus. */
export async function serveHealth(
  scope: Scope,
  at: { host: string; port: number; portFlag: string },
  pages: HealthPages,
): Promise<void> {
  const server = createServer((request, response) => {
    const path = request.url?.split('?')[0];
    const answer = (code: number, body: string, type = 'text/plain'): void => {
      response.writeHead(code, { 'content-type': type }).end(body);
    };
    scope.task('http-request', '', async () => {
      try {
        if (path === '/metrics') {
          answer(200, await pages[path](), METRICS_CONTENT_TYPE);
        } else if (path === '/healthz' || path === '/readyz') {
          const failure = await pages[path]();
          answer(failure === undefined ? 200 : 500, failure ?? 'ok');
        } else {
          answer(404, `this port serves ${Object.keys(pages).join(', ')}\n`);
        }
      } catch (error) {
        answer(500, messageOf(error));
      }
    });
  });
  server.maxConnections = MAX_CONNECTIONS;
  const flags = { host: '--healthz-bind-address', port: at.portFlag };
  await listenOn(scope, ownServer(scope, server), at, flags);
}
