import { createServer } from 'node:net';
import { connectBus } from '@caulk/bus';
import { busNamespace } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import { ownServer, type Scope } from '@caulk/scope';
import { type Config, listenOn } from '@caulk/service';
import { fail, ok, type Verdict, warn } from './finding.js';

const RUNTIME_TIMEOUT_MS = 5_000;

export async function checkRuntime(scope: Scope, config: Config): Promise<Verdict> {
  const runtime = new Runtime(scope, { ...config, runtimeRequestTimeoutMs: RUNTIME_TIMEOUT_MS });
  const { runtimeName, runtimeVersion } = await runtime.call('version', { version: '' });
  const { status } = await runtime.call('status', { verbose: false });
  const name = `${runtimeName} ${runtimeVersion}`;
  const unmet = (type: string): string | undefined =>
    status?.conditions.find((condition) => condition.type === type && !condition.status)?.message;
  const [notReady, noNetwork] = [unmet('RuntimeReady'), unmet('NetworkReady')];
  if (notReady !== undefined) return fail(`${name} is not ready (${notReady}): see its log`);
  return noNetwork === undefined
    ? ok(name)
    : warn(
        `${name} has no pod network (${noNetwork}), so only host-network pods start: put a CNI config in /etc/cni/net.d`,
      );
}

export async function checkBroker(scope: Scope, url: string, nodeName: string): Promise<Verdict> {
  await connectBus(scope, { url, name: 'cli', namespace: busNamespace(nodeName) });
  return ok('the broker that --nats names takes the credentials');
}

export async function checkPort(
  scope: Scope,
  at: { host: string; port: number },
  flags: { host: string; port: string },
): Promise<Verdict> {
  await listenOn(scope, ownServer(scope, createServer()), at, flags);
  return ok(`${at.host} port ${at.port} is free`);
}
