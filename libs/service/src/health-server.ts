import { createServer } from 'node:http';
import { messageOf, ownServer, type Scope } from '@caulk/scope';
import { listenOn } from './listen.js';
import { METRICS_CONTENT_TYPE } from './metrics.js';

const MAX_CONNECTIONS = 64;

export interface HealthPages {
  /** For `/healthz` and `/readyz`: why the work cannot be done now, if it cannot. */
  check: () => Promise<string | undefined>;
  metrics: () => Promise<string>;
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
          answer(200, await pages.metrics(), METRICS_CONTENT_TYPE);
        } else if (path === '/healthz' || path === '/readyz') {
          const failure = await pages.check();
          answer(failure === undefined ? 200 : 500, failure ?? 'ok');
        } else if (path === '/livez') {
          answer(200, 'ok');
        } else {
          answer(404, 'this port serves /healthz, /readyz, /livez, /metrics\n');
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
