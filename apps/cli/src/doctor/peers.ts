import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import { busNamespace } from '@caulk/contracts';
import { askCgroupDriver, dropsHostPorts, NO_HOST_PORTS, Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { ownServer, type Scope } from '@caulk/scope';
import { type Config, listenOn } from '@caulk/service';
import { fail, ok, type Verdict, warn } from './finding.js';

const RUNTIME_TIMEOUT_MS = 5_000;

export async function checkRuntime(scope: Scope, config: Config): Promise<Verdict> {
  const runtime = new Runtime(scope, realEnv, {
    ...config,
    runtimeRequestTimeoutMs: RUNTIME_TIMEOUT_MS,
  });
  const { runtimeName, runtimeVersion } = await runtime.call('version', { version: '' });
  const { status } = await runtime.call('status', { verbose: false });
  const name = `${runtimeName} ${runtimeVersion}`;
  const unmet = (type: string): string | undefined =>
    status?.conditions.find((condition) => condition.type === type && !condition.status)?.message;
  const [notReady, noNetwork] = [unmet('RuntimeReady'), unmet('NetworkReady')];
  if (notReady !== undefined) return fail(`${name} is not ready (${notReady}): see its log`);
  const driver = (await askCgroupDriver(runtime)) ?? config.cgroupDriver;
  if (driver === 'systemd' && !existsSync(join(config.hostRoot, 'run/systemd/private'))) {
    return fail(
      `${name} has the cgroup driver systemd, and systemd is not running: set SystemdCgroup = false in its config.toml`,
    );
  }
  if (noNetwork !== undefined) {
    return warn(
      `${name} has no pod network (${noNetwork}), so only host-network pods start: put a CNI config in /etc/cni/net.d`,
    );
  }
  if (await dropsHostPorts(runtime))
    return warn(`${name} drops each hostPort, as ${NO_HOST_PORTS}`);
  return ok(`${name}, cgroup driver ${driver}`);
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
