import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createSecureServer } from 'node:http2';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { ownServer } from '@caulk/scope';
import { runOk, tempDir } from '@caulk/tools/lab';
import { KubeClient, readKubeconfig } from '../src/index.js';

/** Writes NAME.crt and NAME.key. */
export function selfSigned(scope, directory, name) {
  const args = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name}
    -addext subjectAltName=IP:127.0.0.1 -keyout ${name}.key -out ${name}.crt`;
  return runOk(scope, 'openssl', args.split(/\s+/), { cwd: directory });
}

export function writeKubeconfig(path, cluster, user) {
  const config = {
    clusters: [{ name: 'c', cluster }],
    users: [{ name: 'u', user }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
    'current-context': 'x',
  };
  writeFileSync(path, JSON.stringify(config));
  return path;
}

/** Time that passes only by `advance`, so that the client's real periods take none. */
export function manualClock() {
  const [began, timers] = [Date.now(), new Set()];
  let passedMs = 0;
  return {
    now: () => began + passedMs,
    monotonic: () => passedMs,
    startTimer(delayMs, fire) {
      const timer = { at: passedMs + delayMs, fire };
      timers.add(timer);
      return () => void timers.delete(timer);
    },
    advance(ms) {
      passedMs += ms;
      for (const timer of timers) if (timer.at <= passedMs && timers.delete(timer)) timer.fire();
    },
  };
}

/**
 * An HTTPS server that misbehaves as told. The real API server is in e2e/cluster.
 * `cluster` gives more fields for the kubeconfig, from the server's port and directory.
 */
export async function faultyServer(
  scope,
  handle,
  user: object = { token: 'secret' },
  { http1 = false, settings = {}, cluster: more = async () => ({}), clock, clientOptions } = {},
) {
  const directory = tempDir(scope);
  await selfSigned(scope, directory, 'server');
  const [cert, key] = ['crt', 'key'].map((type) => readFileSync(join(directory, `server.${type}`)));
  const seen = { requests: [], open: 0, accepted: 0, unfinished: 0 };
  const options = { cert, key, requestCert: true, rejectUnauthorized: false, settings };
  const server = (http1 ? createServer : createSecureServer)(options, (request, response) => {
    const query = new URL(request.url, 'https://server').searchParams;
    seen.requests.push({ at: performance.now(), query });
    seen.unfinished++;
    response.on('close', () => seen.unfinished--);
    handle({ request, response, query, count: seen.requests.length });
  });
  server.on('secureConnection', (socket) => {
    seen.open++;
    seen.accepted++;
    socket.on('close', () => seen.open--);
  });
  await once(ownServer(scope, server).listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const cluster = {
    server: `https://127.0.0.1:${port}`,
    'certificate-authority': 'server.crt',
    ...(await more(port, directory)),
  };
  const path = writeKubeconfig(join(directory, 'kubeconfig'), cluster, user);
  const owner = scope.child('client', '', clock && { clock });
  const client = new KubeClient(owner, () => readKubeconfig(path), clientOptions);
  return { seen, directory, owner, client, server };
}
