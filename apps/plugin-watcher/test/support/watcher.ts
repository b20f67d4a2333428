import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import {
  busNamespace,
  deregisterDevicePlugin,
  metricsOf,
  registerDevicePlugin,
  socketsSnapshot,
  validateDevicePlugin,
} from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { completeConfig } from '@caulk/service';
import { startNats, tempDir } from '@caulk/tools/lab';
import { start } from '../../src/index.js';

/** A real broker and watcher with its rescan off, and a stand-in that notes device-manager's requests. */
export async function watcherLab(scope, settings = {}) {
  const nats = await startNats(scope);
  const rootDir = tempDir(scope);
  const { url } = nats;
  const config = completeConfig({
    rootDir,
    nats: url,
    nodeName: 'node',
    logLevel: 'silent',
    pluginRescanPeriodMs: 0,
    pluginInfoTimeoutMs: 30_000,
    ...settings,
  });
  const bus = await connectBus(scope, {
    url,
    name: 'device-manager',
    namespace: busNamespace('node'),
  });
  const names = new Map();
  const lab = {
    bus,
    rootDir,
    watcher: scope.child('watcher'),
    steps: [],
    /** Answers a step, given its name. */
    verdict: () => ({}),
    at: (...parts) => join(rootDir, 'plugins_registry', ...parts),
    start: () => start(lab.watcher, config, realEnv),
    sockets: async () => (await bus.fetch(socketsSnapshot)).sockets,
    metrics: async () => (await bus.request(metricsOf('plugin-watcher'), null)).text,
    async handleDevicePlugins() {
      const note = (step, name, call) => (
        lab.steps.push(`${step} ${name}`),
        lab.verdict(step, call)
      );
      bus.handle(scope, validateDevicePlugin, ({ name }, call) => note('validate', name, call));
      bus.handle(scope, registerDevicePlugin, ({ name, socket, incarnation }, call) => {
        names.set(socket + incarnation, name);
        return note('register', name, call);
      });
      bus.handle(scope, deregisterDevicePlugin, ({ socket, incarnation }) => {
        lab.steps.push(`deregister ${names.get(socket + incarnation)}`);
        return null;
      });
      bus.announce();
      await bus.flush();
    },
  };
  return lab;
}

export async function runningWatcher(scope, settings) {
  const lab = await watcherLab(scope, settings);
  await lab.handleDevicePlugins();
  await lab.start();
  return lab;
}
