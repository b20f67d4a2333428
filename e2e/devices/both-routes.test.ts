import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { start as startWatcher } from '@caulk/plugin-watcher';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { rounds } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { faultyPlugin } from '../../apps/device-manager/test/support/faulty-plugin.js';
import { app, GPU, ids, idsOf, startNode } from '../../apps/device-manager/test/support/node.js';
import { registrar } from '../../apps/plugin-watcher/test/support/sockets.js';

async function startBoth(scope, settings = {}) {
  const node = await startNode(scope, { pluginRescanPeriodMs: 0, ...settings });
  const both = Object.assign(node, {
    at: (name) => join(node.rootDir, 'plugins_registry', name),
    startWatcher: () => startWatcher((both.watcher = scope.child('watcher')), node.config, realEnv),
  });
  await both.startWatcher();
  return both;
}

const open = (plugin) => [plugin.connections.open, plugin.streams.open];

test('plugins come and go by both routes, and leave nothing in either service', async () => {
  await using scope = testScope();
  const node = await startBoth(scope, { deviceExpiryMs: 50 });
  await using _manager = await node.checkLeaks();
  await using _watcher = checkLeaks(node.watcher);
  for (let round = 0; round < rounds(100); round++) {
    const plugin = await node.plugin({ route: round % 2 ? 'kubelet' : 'watcher' });
    await plugin.ready();
    const pod = node.pod([app({ [GPU]: 4 })]);
    expect(idsOf(await pod.allocate())).toEqual(ids(4));
    pod.finish();
    await plugin.close();
    await expect.poll(() => node.plugins()).toEqual([]);
  }
});

test.for(['Register first', 'watcher first', 'at once'])(
  'one socket by both routes, %s, has one connection',
  async (order) => {
    await using scope = testScope();
    const node = await startBoth(scope);
    const plugin = await faultyPlugin(scope, join(node.directory, 'gpu.sock'));
    let found;
    const byRegister = () => node.register({ endpoint: 'gpu.sock' });
    const byWatcher = async () => {
      found = await registrar(scope, node.at('gpu.sock'), { endpoint: plugin.socket });
      await expect.poll(() => found.notices).toEqual([true]);
    };
    if (order === 'at once') await Promise.all([byRegister(), byWatcher()]);
    else if (order === 'Register first') await byRegister().then(byWatcher);
    else await byWatcher().then(byRegister);
    await expect
      .poll(() => node.plugins())
      .toMatchObject([{ state: 'serving', routes: ['kubelet', 'watcher'] }]);
    await expect.poll(() => open(plugin)).toEqual([1, 1]);
    await found.close();
    await expect
      .poll(() => node.plugins())
      .toMatchObject([{ state: 'serving', routes: ['kubelet'] }]);
    expect(open(plugin)).toEqual([1, 1]);
  },
);

test('two sockets under one name, one by each route, each keep their own connection', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const older = await node.plugin();
  const newer = await faultyPlugin(scope, join(node.rootDir, 'plugins/gpu.sock'));
  const found = await registrar(scope, node.at('gpu.sock'), { endpoint: newer.socket });
  await expect.poll(() => node.resource()).toMatchObject({ allocatable: 1 });
  await expect.poll(() => found.notices).toEqual([true]);
  await found.close();
  await expect
    .poll(() => [open(older), open(newer)])
    .toEqual([
      [1, 1],
      [0, 0],
    ]);
  expect(await node.resource()).toMatchObject({ allocatable: 4 });
});

test('a found plugin comes back when device-manager restarts, and keeps its stream when the watcher does', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const plugin = await node.plugin({ route: 'watcher' });
  await plugin.ready();
  await node.restart();
  await expect.poll(() => node.resource()).toMatchObject({ allocatable: 4 });
  expect([plugin.streams, plugin.registrations]).toEqual([{ accepted: 2, open: 1 }, 1]);

  await node.watcher.close();
  await node.startWatcher();
  await expect.poll(() => plugin.registrations).toBe(2);
  await expect.poll(() => open(plugin)).toEqual([1, 1]);
  expect(plugin.streams.accepted).toBe(2);
});

test('a socket that goes while the watcher is down is dropped on its return', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const plugin = await faultyPlugin(scope, join(node.rootDir, 'plugins/gpu.sock'));
  const found = await registrar(scope, node.at('gpu.sock'), { endpoint: plugin.socket });
  await expect.poll(() => open(plugin)).toEqual([1, 1]);
  await node.watcher.close();
  rmSync(found.socket);
  await node.startWatcher();
  await expect.poll(() => open(plugin)).toEqual([0, 0]);
});

test('a service socket that is made anew behind a lasting registration socket is dialled again', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const first = await faultyPlugin(scope, join(node.rootDir, 'plugins/gpu.sock'));
  await registrar(scope, node.at('gpu.sock'), { endpoint: first.socket });
  await expect.poll(() => open(first)).toEqual([1, 1]);
  await first.close();
  await expect.poll(() => node.plugins()).toMatchObject([{ state: 'disconnected' }]);
  const second = await faultyPlugin(scope, first.socket);
  await expect.poll(() => open(second)).toEqual([1, 1]);
});

test('half-made connection: a found plugin whose options fail is told so, and keeps none', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const plugin = await faultyPlugin(scope, join(node.rootDir, 'plugins/gpu.sock'), {
    getDevicePluginOptions: () => Promise.reject(new Error('no')),
  });
  const found = await registrar(scope, node.at('gpu.sock'), { endpoint: plugin.socket });
  const lastError = 'failed to get device plugin options: no';
  await expect.poll(() => found.notices.slice(0, 2)).toEqual([lastError, lastError]);
  await expect.poll(() => [plugin.connections.open, found.connections.open]).toEqual([0, 0]);
  await expect
    .poll(() => node.plugins())
    .toMatchObject([{ name: GPU, state: 'failed', lastError }]);
});

test('a hundred plugins register at once, and are all back after the broker restarts', async () => {
  await using scope = testScope();
  const node = await startBoth(scope);
  const start = (name, n) =>
    startDevicePlugin(scope, {
      resourceName: `example.com/${name}`,
      devices: ids(8),
      rootDir: node.rootDir,
      route: n % 2 ? 'kubelet' : 'watcher',
    });
  const starting = Promise.all(ids(100).map(start));
  await node.nats.kill();
  const plugins = await starting;
  await node.nats.start();
  await Promise.all(plugins.map((plugin) => plugin.ready()));
  await expect
    .poll(async () => (await node.resources()).map(({ free }) => free))
    .toEqual(Array(100).fill(8));
  await expect.poll(() => plugins.map(open)).toEqual(Array(100).fill([1, 1]));
});
