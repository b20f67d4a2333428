import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { connectBus } from '@caulk/bus';
import { busNamespace, getApiAccess, podsSnapshot } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { completeConfig, stateDirOf } from '@caulk/service';
import { startNats, tempDir } from '@caulk/tools/lab';
import { start } from '../src/index.js';

export const POD = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'web', namespace: 'default', uid: 'u1' },
  spec: { containers: [{ name: 'main' }] },
};

/** The service, beside a stand-in for pod-runner. */
export async function startProxy(scope, settings = {}, shareOptions = {}) {
  const { url } = await startNats(scope);
  const rootDir = tempDir(scope);
  const bus = await connectBus(scope, { url, name: 'pod-runner', namespace: busNamespace('node') });
  const state = { pods: [{ run: 1, pod: POD, origin: 'test' }] };
  const shared = bus.share(
    scope,
    podsSnapshot,
    () => state.pods && { pods: state.pods },
    shareOptions,
  );
  await bus.flush();
  const containerRuntimeEndpoint = `unix://${rootDir}/none.sock`;
  await start(
    scope,
    completeConfig({
      rootDir,
      nats: url,
      nodeName: 'node',
      logLevel: 'silent',
      port: 0,
      containerRuntimeEndpoint,
      ...settings,
    }),
    realEnv,
  );
  const access = await bus.request(getApiAccess, null);
  const stateDir = stateDirOf(rootDir, 'stream-proxy');
  const admin = () => {
    const pem = readFileSync(join(stateDir, access.clientFile));
    return { cert: pem, key: pem };
  };
  const get = async (path, options = admin()) => {
    const sent = request(access.server + path, {
      ca: access.authority,
      servername: access.serverName,
      agent: false,
      ...options,
    });
    const [response] = await once(sent.end(), 'response');
    const expires = Date.parse(response.socket.getPeerCertificate().valid_to);
    return { status: response.statusCode, body: await text(response), expires };
  };
  const statusOf = async (...call) => (await get(...call)).status;
  return { access, admin, get, statusOf, state, shared, stateDir, bus };
}
