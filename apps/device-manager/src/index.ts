import { join } from 'node:path';
import {
  allocate,
  deregisterDevicePlugin,
  listDevices,
  pluginsSnapshot,
  preStart,
  registerDevicePlugin,
  resourceChanged,
  resourceExpired,
  resourcesSnapshot,
  socketsSnapshot,
  validateDevicePlugin,
} from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { checkDevicePlugin, refuseLiveDirectory } from '@caulk/plugin-client';
import { messageOf, type Scope } from '@caulk/scope';
import { type Config, makeOnceThereIsRoom, type Service, startService } from '@caulk/service';
import { Allocator } from './allocator.js';
import { keepCheckpoint, loadCheckpoint } from './checkpoint.js';
import { loadClaims, serveClaims } from './claims/index.js';
import { countsOf, Inventory, isRepeat, type Stock } from './inventory.js';
import { keepKubeletSocket } from './kubelet-socket.js';
import { Ledger } from './ledger.js';
import { createMetrics } from './metrics.js';
import { startPinning } from './pinning/index.js';
import { servePodResources } from './pod-resources.js';
import { Registry } from './registry.js';
import { checkpointOf, deviceProblems, deviceViews, pluginViews, resourceViews } from './views.js';

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'device-manager', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, config, env, bus } = service;
  const directory = config.devicePluginDir ?? join(config.rootDir, 'device-plugins');
  await makeOnceThereIsRoom(service, directory, () => env.disk.now.makeDirectory(directory, 0o750));
  await refuseLiveDirectory(
    scope,
    env,
    directory,
    'stop it, or give this agent another --root-dir',
  );

  const stored = await loadCheckpoint(service, directory);
  const storedClaims = await loadClaims(service);
  const pinning = await startPinning(service);
  const metrics = createMetrics(service.metrics);
  const ledger = new Ledger(stored.entries);
  const inventory = new Inventory(scope, config.deviceExpiryMs, (resource, before, now) => {
    publishChange(service, resource, before, now);
    if (!now || (now.serving && !isRepeat(before, now))) checkpoint.changed();
    resources.changed();
    plugins.changed();
  });
  const checkpoint = keepCheckpoint(service, directory, () => checkpointOf(inventory, ledger));
  for (const resource of stored.registered.keys()) inventory.remember(resource);
  const resources = bus.share(scope, resourcesSnapshot, () => ({
    resources: resourceViews(inventory, ledger),
  }));

  const registry = new Registry(service, directory, inventory, () => plugins.changed());
  const sockets = bus.follow(scope, socketsSnapshot, (state) => {
    plugins.changed();
    registry.reconcile(state.sockets);
    claims.followSockets(state.sockets);
  });
  const plugins = bus.share(scope, pluginsSnapshot, () => ({
    plugins: pluginViews(registry.views(), sockets.current?.sockets ?? []),
  }));
  service.addProblems(scope, () =>
    registry.views().flatMap(({ name, state, lastError }) => {
      return lastError === undefined ? [] : [`device plugin ${name} (${state}): ${lastError}`];
    }),
  );
  service.addProblems(scope, () => deviceProblems(inventory, ledger));
  answerWatcher(service, registry);

  const parts = {
    inventory,
    ledger,
    pinning,
    config,
    changed: resources.changed,
    timed: metrics.allocation,
  };
  const allocator = new Allocator(service, parts, checkpoint);
  const claims = serveClaims(service, storedClaims, allocator.runs);
  bus.handle(scope, allocate, (request, call) => allocator.allocate(request, call));
  bus.handle(scope, preStart, ({ run, container }, call) =>
    allocator.preStart(run, container, call),
  );
  bus.handle(scope, listDevices, ({ resource }) => ({
    devices: deviceViews(inventory, ledger, resource),
  }));

  await keepKubeletSocket(service, directory, (request, call) => {
    metrics.registration(request.resourceName);
    return registry.register(request, call);
  });
  await servePodResources(service, {
    inventory,
    ledger,
    pinning,
    metrics,
    claims,
    runs: () => allocator.runs.current,
  });
}

function answerWatcher({ scope, bus }: Service, registry: Registry): void {
  const verdictOf = async (call: Scope, work: () => unknown): Promise<{ refusal?: string }> => {
    try {
      await work();
      return {};
    } catch (error) {
      call.throwIfAborted();
      return { refusal: messageOf(error) };
    }
  };
  bus.handle(scope, validateDevicePlugin, ({ name, versions }, call) => {
    return verdictOf(call, () => checkDevicePlugin(name, versions));
  });
  bus.handle(scope, registerDevicePlugin, (found, call) => {
    return verdictOf(call, () => registry.registerFound(found, call));
  });
  bus.handle(scope, deregisterDevicePlugin, (found) =>
    registry.deregisterFound(found).then(() => null),
  );
}

function publishChange({ bus, log }: Service, resource: string, before?: Stock, now?: Stock): void {
  const [was, is] = [countsOf(before), countsOf(now)];
  if (!now) {
    log.info({ resource }, 'no plugin came back for the resource, and it is forgotten');
    bus.publish(resourceExpired, { resource });
  } else if (was.capacity !== is.capacity || was.allocatable !== is.allocatable) {
    bus.publish(resourceChanged, { resource, ...is });
  }
}
