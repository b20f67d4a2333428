import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import {
  allocate,
  busNamespace,
  healthOf,
  listDevices,
  metricsOf,
  pluginsSnapshot,
  preStart,
  resourcesSnapshot,
  runsSnapshot,
} from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { connect } from '@caulk/grpc';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { RegistrationClient } from '@caulk/proto/deviceplugin';
import { walkCensus } from '@caulk/scope';
import { checkLeaks } from '@caulk/scope/testing';
import { completeConfig } from '@caulk/service';
import { startNats, tempDir } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { start } from '../../src/index.js';

export const GPU = 'example.com/gpu';

export const ids = (count, prefix = 'd') => Array.from({ length: count }, (_, n) => prefix + n);
export const app = (limits, name = 'main', kind = 'app') => ({ name, kind, limits });
export const idsOf = (reply, index = 0) => reply.containers[index].devices.flatMap((d) => d.ids);

/** A real broker and device-manager, with a stand-in that publishes pod-runner's runs. */
export async function startNode(scope, settings = {}, { running = true } = {}) {
  const nats = await startNats(scope);
  const rootDir = settings.rootDir ?? tempDir(scope);
  const { url } = nats;
  const base = { rootDir, nats: url, nodeName: 'node', logLevel: 'silent' };
  const config = completeConfig({ ...base, ...settings });
  const bus = await connectBus(scope, { url, name: 'pod-runner', namespace: busNamespace('node') });
  const events = [];
  const runs = { highest: 0, runs: [], foreignPodUids: [] };
  const shared = bus.share(scope, runsSnapshot, () => (node.runsReady ? runs : undefined));
  const directory = join(rootDir, 'device-plugins');
  const home = scope.child('services');

  const node = {
    nats,
    bus,
    config,
    rootDir,
    directory,
    runs,
    runsReady: true,
    runsChanged: shared.changed,
    checkpoint: join(directory, 'kubelet_internal_checkpoint'),
    manager: undefined,
    async start() {
      node.manager = home.child('manager');
      await start(node.manager, config, realEnv);
    },
    stop: () => node.manager.close(),
    async restart(meanwhile = () => undefined) {
      await node.stop();
      await meanwhile();
      await node.start();
    },
    /** Takes its baseline while the followers wait, since a read has no timer of theirs. */
    async checkLeaks() {
      const isBusy = ([, { kind, holds }]) => kind === 'bus-follower' && !holds.timer;
      while ([...walkCensus(node.manager.census())].some(isBusy)) await scope.sleep(5);
      return checkLeaks(node.manager);
    },
    recordEvents() {
      bus.subscribeAll(scope, ({ name, payload }) => events.push({ name, ...payload }));
      return bus.flush().then(() => events);
    },

    /** A plugin-kit plugin whose list the manager has taken in. */
    async plugin(options = {}) {
      const plugin = await startDevicePlugin(scope, {
        resourceName: GPU,
        devices: ids(4),
        rootDir,
        allocate: (given) => ({ envs: { DEVICES: given.join() } }),
        ...options,
      });
      await expect.poll(async () => (await node.pluginAt(plugin.socket))?.state).toBe('serving');
      return plugin;
    },
    async register(request, owner = scope) {
      await using kubelet = connect(owner, RegistrationClient, join(directory, 'kubelet.sock'));
      const defaults = { version: 'v1beta1', resourceName: GPU, options: undefined };
      await kubelet.call('register', { ...defaults, ...request });
    },

    plugins: async () => (await bus.fetch(pluginsSnapshot)).plugins,
    pluginAt: async (socket) => (await node.plugins()).find(({ endpoint }) => endpoint === socket),
    resources: async () => (await bus.fetch(resourcesSnapshot)).resources,
    resource: async (name = GPU) => (await node.resources()).find((each) => each.name === name),
    devices: async (resource) => (await bus.request(listDevices, { resource })).devices,
    metrics: async (owner = 'device-manager') => (await bus.request(metricsOf(owner), null)).text,
    problems: async () => (await bus.request(healthOf('device-manager'), null)).problems,

    /** Begins a run. Like pod-runner, it lists the devices once it has been given them. */
    pod(containers, uid = `uid-${runs.highest + 1}`) {
      const run = ++runs.highest;
      const pod = { uid, name: `pod-${run}`, namespace: 'default' };
      const listed = containers.map(({ name, kind }) => ({ name, kind, devices: [] }));
      runs.runs.push({ run, pod, containers: listed });
      shared.changed();
      return {
        run,
        pod,
        async allocate({ record = true, timeoutMs = 30_000, signal = undefined } = {}) {
          const reply = await bus.request(
            allocate,
            { run, pod, containers },
            { timeoutMs, signal },
          );
          if (reply.outcome === 'allocated' && record) {
            reply.containers.forEach(({ devices }, index) => (listed[index].devices = devices));
            shared.changed();
          }
          return reply;
        },
        preStart: (container = 'main') => bus.request(preStart, { run, container }),
        finish() {
          runs.runs = runs.runs.filter((each) => each.run !== run);
          shared.changed();
        },
      };
    },
  };
  bus.announce();
  await bus.flush();
  if (running) await node.start();
  return node;
}

/** Never answers, until the call is cancelled. */
export const hang = (call) => call.sleep(Infinity);
