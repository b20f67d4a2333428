import type { Bus } from '@caulk/bus';
import { healthOf, inspectionOf, metricsOf, type ServiceName } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { messageOf, type Scope, ScopedMap } from '@caulk/scope';
import { Registry } from 'prom-client';
import { whyNoBroker } from './ask-each-service.js';
import { whyDiskHangs } from './disk-check.js';
import { serveHealth } from './health-server.js';
import { createInspector } from './inspection.js';
import { joinBus } from './join-bus.js';
import {
  addIdentityMetrics,
  addRuntimeMetrics,
  type RuntimeCallListener,
} from './kubelet-metrics.js';
import { claimStateDir } from './lock.js';
import { createLog, type Logger } from './log.js';
import { createMetrics } from './metrics.js';
import { readProcessUsage } from './process-metrics.js';
import type { Config } from './settings/index.js';

const MAX_PROBLEMS = 100;

export interface Service {
  readonly name: ServiceName;
  /** Owns all that the service holds. A failure that nobody awaits is logged and counted. */
  readonly scope: Scope;
  readonly config: Config;
  /** A `Runtime` that is made with it has its calls counted in `metrics`. */
  readonly env: Env & { onRuntimeCall?: RuntimeCallListener };
  readonly log: Logger;
  readonly bus: Bus;
  readonly metrics: Registry;
  /** For metrics that belong on another page than `/metrics`. */
  createRegistry(): Registry;
  /** The service's own directory. It exists, and this process holds its lock. */
  readonly stateDir: string;
  /** For as long as `owner` is open, `caulk status` shows what `list` returns. */
  addProblems(owner: Scope, list: () => string[]): void;
  /**
   * For as long as `owner` is open, `/healthz` fails while `check` gives a reason why the service
   * cannot do its work. It is for what a restart may mend: never one pod's trouble, or a peer's.
   */
  addHealthCheck(owner: Scope, check: () => string | undefined): void;
}

/**
 * Takes the service's lock, joins the bus and calls `setUp`, which installs the handlers and
 * starts the tasks. Resolves when the service can be reached. If that fails, nothing is left.
 */
export async function startService<Result>(
  parent: Scope,
  name: ServiceName,
  config: Config,
  env: Env,
  setUp: (service: Service) => Result | Promise<Result>,
): Promise<Result> {
  const log = createLog(name, config, env.log);
  const scope = parent.child('service', name, {
    clock: env.clock,
    onError: (err, where) => {
      countFault('task');
      log.error({ err, scope: where.path }, messageOf(err));
    },
  });
  const inspect = createInspector(scope);
  const { registry, countFault } = createMetrics(name, scope, inspect);
  addIdentityMetrics(registry, config.nodeName);
  const onRuntimeCall = addRuntimeMetrics(registry, name);
  const checks = new ScopedMap<() => string | undefined, undefined>();
  let readyOn: Bus | undefined;
  try {
    const stateDir = await claimStateDir(scope, env, config.rootDir, name);
    const failures = async (): Promise<string[]> =>
      [
        await whyDiskHangs(scope, env, stateDir),
        ...[...checks.keys()].map((check) => check()),
      ].filter((failure) => failure !== undefined);
    if (config.servicePort !== undefined) {
      const at = {
        host: config.healthzBindAddress,
        port: config.servicePort,
        portFlag: '--service-port',
      };
      await serveHealth(scope, at, {
        async check() {
          if (!readyOn) return `${name} is starting`;
          if (!readyOn.connected) return `${name} has lost the broker`;
          const [noBroker, own] = await Promise.all([whyNoBroker(readyOn), failures()]);
          return noBroker ?? (own.join('\n') || undefined);
        },
        metrics: () => registry.metrics(),
      });
    }
    const bus = await joinBus(scope, env, name, config, log, ({ kind, message }) => {
      if (kind !== 'reconnected') countFault(`bus-${kind}`);
      log[kind === 'reconnected' ? 'info' : 'warn'](message);
    });
    const sources = new ScopedMap<() => string[], undefined>();
    const startedAt = env.clock.monotonic();
    bus.handle(scope, inspectionOf(name), inspect);
    bus.handle(scope, metricsOf(name), async () => ({
      text: await registry.metrics(),
      process: readProcessUsage(),
    }));
    bus.handle(scope, healthOf(name), async () => ({
      failures: await failures(),
      pid: process.pid,
      ready: readyOn !== undefined,
      inCluster: config.kubeconfig !== undefined,
      uptimeMs: Math.round(env.clock.monotonic() - startedAt),
      problems: capped([...sources.keys()].flatMap((list) => list())),
    }));

    const addProblems: Service['addProblems'] = (owner, list) => {
      sources.set(owner, () => list(), undefined);
    };
    const addHealthCheck: Service['addHealthCheck'] = (owner, check) => {
      checks.set(owner, () => check(), undefined);
    };
    const service = {
      name,
      scope,
      config,
      env: { ...env, onRuntimeCall },
      log,
      bus,
      metrics: registry,
      createRegistry: () => new Registry(),
      stateDir,
      addProblems,
      addHealthCheck,
    };
    const result = await setUp(service);
    readyOn = bus;
    bus.announce();
    // If the broker has just gone, the reconnect subscribes and announces again.
    await bus.flush().catch(() => scope.throwIfAborted());
    log.debug('started');
    return result;
  } catch (error) {
    await scope.close();
    throw error;
  }
}

function capped(problems: string[]): string[] {
  const more = problems.length - MAX_PROBLEMS;
  return more > 0 ? [...problems.slice(0, MAX_PROBLEMS), `and ${more} more problems`] : problems;
}
