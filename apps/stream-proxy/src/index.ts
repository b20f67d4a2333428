import { getApiAccess } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import type { Env } from '@caulk/env';
import { DEFAULT_LIMITS, type Limits } from '@caulk/kube-streams';
import type { Scope } from '@caulk/scope';
import { type Config, type Service, startService } from '@caulk/service';
import { policyOf } from './access/policy.js';
import { kubectlRoutes } from './api/index.js';
import type { Context } from './context.js';
import { followExecs } from './execs/exec-events.js';
import { OutputKeeper } from './execs/output-keeper.js';
import { Reaper } from './execs/reaper.js';
import { Tasks } from './execs/tasks.js';
import { serveReadOnly } from './http/read-only-server.js';
import { serveApi } from './http/server.js';
import { logRoutes } from './logs/routes.js';
import { nodeRoutes } from './node-routes.js';
import { PodDirectory } from './pods/directory.js';
import { podRoutes } from './pods/routes.js';
import { statsRoutes } from './stats/routes.js';
import { Sampler } from './stats/sampler.js';
import { commandRoutes } from './streams/command-routes.js';
import { portForwardRoutes } from './streams/port-forward-routes.js';
import { StreamRegistry } from './streams/registry.js';

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'stream-proxy', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, config, env, bus } = service;
  const pods = new PodDirectory(scope, bus);
  const streams = new StreamRegistry(service, pods);
  if (!config.enableServer) {
    bus.handle(scope, getApiAccess, () => {
      throw new Error("the node's API is turned off: start the agent with --enable-server=true");
    });
    if (config.readOnlyPort === 0) return;
  }
  const runtime = new Runtime(scope, env, config);
  const execEvents = followExecs(scope, config.containerRuntimeEndpoint);
  const tasks = new Tasks(scope, config.containerRuntimeEndpoint);
  const outputKeeper = new OutputKeeper(scope, execEvents.exited, tasks);
  const reaper =
    config.reapAbandonedExecs === false
      ? undefined
      : new Reaper(service, execEvents.started, tasks);
  const context: Context = {
    service,
    runtime,
    pods,
    sampler: new Sampler({ service, runtime, pods }),
    streams,
    reaper,
    outputKeeper,
    limits: limitsOf(config),
  };
  const routes = [
    ...commandRoutes(context),
    ...portForwardRoutes(context),
    ...logRoutes(context),
    ...podRoutes(context),
    ...nodeRoutes(context),
    ...statsRoutes(context),
    // Last, as they take every path of the API that is left.
    ...kubectlRoutes(context),
  ];
  if (config.readOnlyPort !== 0) await serveReadOnly(service, routes);
  if (config.enableServer) await serveApi(service, routes, policyOf(service));
}

function limitsOf(config: Config): Limits {
  const stallTimeoutMs = config.streamStallTimeoutMs;
  return {
    ...DEFAULT_LIMITS,
    idleTimeoutMs: config.streamIdleTimeoutMs ?? config.streamingConnectionIdleTimeoutMs,
    stallTimeoutMs,
    openTimeoutMs: Math.min(DEFAULT_LIMITS.openTimeoutMs, stallTimeoutMs),
    blockingStallTimeoutMs: Math.min(DEFAULT_LIMITS.blockingStallTimeoutMs, stallTimeoutMs),
  };
}
