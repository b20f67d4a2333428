import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import { podsSnapshot } from '@caulk/contracts';
import { socketAnswers } from '@caulk/grpc';
import { messageOf, type Scope } from '@caulk/scope';
import { type Config, whyNotReady } from '@caulk/service';
import { connectToAgent } from '../command.js';
import type { AgentUnit } from './agents.js';
import type { Cluster } from './cluster.js';
import { readUnit } from './systemd.js';

const POLL_MS = 500;
/** An agent that fails on a setting may answer for a moment first. */
const STEADY_MS = 3_000;
const HEALTHZ_TIMEOUT_MS = 5_000;

export interface Watched {
  config: Config;
  /** Only if the Node was Ready there before the switch, as no agent can be asked for more. */
  cluster: Cluster | undefined;
}

async function whyCaulkIsUnwell(scope: Scope, config: Config): Promise<string | undefined> {
  const { bus } = await connectToAgent(scope, config);
  const reason = await whyNotReady(bus);
  if (reason !== undefined) return reason;
  const { pods } = await bus.fetch(podsSnapshot);
  return pods.find(({ waiting }) => waiting?.reason === 'RuntimeNotReady')?.waiting?.message;
}

async function whyKubeletIsUnwell(scope: Scope, config: Config): Promise<string | undefined> {
  const { rootDir, healthzBindAddress: host, healthzPort: port } = config;
  if (!(await socketAnswers(scope, join(rootDir, 'pod-resources/kubelet.sock'))))
    return `it does not serve its sockets in ${rootDir}`;
  if (port === 0) return undefined;
  const url = `http://${isIPv6(host) ? `[${host}]` : host}:${port}/healthz`;
  const ask = async (): Promise<string | undefined> => {
    const response = await fetch(url, { signal: scope.signal, headers: { connection: 'close' } });
    const text = await response.text();
    return response.ok ? undefined : `${url} says: ${text}`;
  };
  return scope.wait(ask(), HEALTHZ_TIMEOUT_MS, url);
}

async function whyUnwell(
  parent: Scope,
  agent: AgentUnit,
  { config, cluster }: Watched,
  since: number,
): Promise<string | undefined> {
  await using scope = parent.child('health-check');
  const own = await (agent.name === 'Caulk' ? whyCaulkIsUnwell : whyKubeletIsUnwell)(scope, config);
  if (own !== undefined || !cluster) return own;
  if (!((await cluster.renewedAt(scope)) > since)) return "it has not renewed the node's Lease";
  return await cluster.whyNotReady(scope);
}

/** Resolves to undefined once one process of the unit has stayed healthy, or at the end to why none has. */
export async function awaitHealth(
  scope: Scope,
  agent: AgentUnit,
  watched: Watched,
  limits: { since: number; timeoutMs: number },
): Promise<string | undefined> {
  const deadline = scope.clock.monotonic() + limits.timeoutMs;
  let steady: { pid: number; from: number } | undefined;
  let reason = 'it did not stay up';
  while (steady ?? scope.clock.monotonic() < deadline) {
    const { pid } = await readUnit(scope, agent.unit);
    const found =
      pid === 0
        ? 'it does not stay up'
        : await whyUnwell(scope, agent, watched, limits.since).catch(messageOf);
    scope.throwIfAborted();
    const now = scope.clock.monotonic();
    reason = found ?? reason;
    if (found !== undefined || (steady && steady.pid !== pid)) steady = undefined;
    else if (now - (steady ??= { pid, from: now }).from >= STEADY_MS) return undefined;
    await scope.sleep(POLL_MS);
  }
  return reason;
}
