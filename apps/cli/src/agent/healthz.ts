import { createServer } from 'node:http';
import type { Bus } from '@caulk/bus';
import { healthOf } from '@caulk/contracts';
import { ownServer, type Scope } from '@caulk/scope';
import { type Config, gatherMetrics, listenOn, METRICS_CONTENT_TYPE } from '@caulk/service';
import { askEachService } from '../ask-each-service.js';

const MAX_CONNECTIONS = 64;

interface Page {
  code: number;
  body: string;
  type?: string;
}

/** The kubelet's plain HTTP port, for kubeadm, watchdogs and a local Prometheus. */
export async function serveHealthz(scope: Scope, config: Config, bus: Bus): Promise<void> {
  if (config.healthzPort === 0) return;
  const server = createServer((request, response) => {
    scope.task('http-request', '', async () => {
      const { code, body, type = 'text/plain' } = await pageAt(request.url?.split('?')[0], bus);
      response.writeHead(code, { 'content-type': type }).end(body);
    });
  });
  server.maxConnections = MAX_CONNECTIONS;
  await listenOn(
    scope,
    ownServer(scope, server),
    { host: config.healthzBindAddress, port: config.healthzPort },
    { host: '--healthz-bind-address', port: '--healthz-port' },
  );
}

async function pageAt(path: string | undefined, bus: Bus): Promise<Page> {
  if (path === '/metrics') {
    return { code: 200, body: await gatherMetrics(bus), type: METRICS_CONTENT_TYPE };
  }
  if (path !== '/healthz') return { code: 404, body: 'this port serves /healthz and /metrics\n' };
  const answers = await askEachService(bus, healthOf);
  const away = answers.filter(({ reply }) => !reply?.ready).map(({ service }) => service);
  return away.length === 0
    ? { code: 200, body: 'ok' }
    : { code: 500, body: `not ready: ${away.join(', ')}\n` };
}
