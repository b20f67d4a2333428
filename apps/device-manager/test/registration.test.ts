import { once } from 'node:events';
import { existsSync, linkSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { status } from '@caulk/grpc';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describe, expect, test } from 'vitest';
import { encoded, faultyPlugin, listOf } from './support/faulty-plugin.js';
import { app, GPU, hang, ids, idsOf, startNode } from './support/node.js';

describe('where the kubelet leaks or locks out', () => {
  test('half-made connection: a failed options call leaves no connection', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const good = await node.plugin({ socketName: 'a.sock' });
    // Under the name and path of a registered plugin, so nothing but the failure can close it.
    let fail = false;
    const plugin = await faultyPlugin(scope, join(node.directory, 'b.sock'), {
      getDevicePluginOptions() {
        if (fail) throw new Error('no options today');
        return { preStartRequired: false, getPreferredAllocationAvailable: false };
      },
    });
    await node.register({ endpoint: 'b.sock' });
    fail = true;
    for (let attempt = 0; attempt < 20; attempt++) {
      await expect(node.register({ endpoint: 'b.sock' })).rejects.toMatchObject({
        code: status.UNKNOWN,
        details: 'failed to get device plugin options: no options today',
      });
    }
    expect(plugin.connections.accepted).toBe(21);
    await expect.poll(() => plugin.connections.open).toBe(1);
    expect(plugin.streams).toEqual({ accepted: 1, open: 1 });
    expect(good.streams).toEqual({ accepted: 1, open: 1 });
  });

  test('double registration: the same name and socket replaces the old connection', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await node.plugin();
    const events = await node.recordEvents();
    await using _leaks = await node.checkLeaks();
    for (let round = 0; round < 10; round++)
      await Promise.all([plugin.register(), plugin.register()]);
    expect(plugin.connections.accepted).toBe(21);
    await expect.poll(() => [plugin.connections.open, plugin.streams.open]).toEqual([1, 1]);
    expect(await node.resource()).toMatchObject({ capacity: 4, allocatable: 4 });
    expect(events.filter(({ name }) => name === 'resource-changed')).toEqual([]);
  });

  test('a new instance at a known socket path is let in while the old one still runs', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const old = await node.plugin();
    const successor = await node.plugin({ devices: ids(2, 'new') });
    await expect.poll(() => node.resource()).toMatchObject({ capacity: 2, allocatable: 2 });
    await expect.poll(() => old.connections.open).toBe(0);
    await old.close();
    expect(idsOf(await node.pod([app({ [GPU]: 1 })]).allocate())).toEqual(['new0']);
    expect(successor.streams).toEqual({ accepted: 1, open: 1 });
  });

  test("the old instance's exit leaves the new one connected", async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const old = await node.plugin({ socketName: 'old.sock' });
    const successor = await node.plugin({ socketName: 'new.sock', devices: ids(2, 'new') });
    expect(await node.pluginAt(old.socket)).toMatchObject({ state: 'standby' });
    await old.close();
    await expect
      .poll(() => node.plugins())
      .toMatchObject([{ endpoint: successor.socket, state: 'serving' }]);
    expect(await node.resource()).toMatchObject({ capacity: 2, allocatable: 2 });
    expect(successor.streams).toEqual({ accepted: 1, open: 1 });
  });

  test('the newest that has reported serves, and an older one takes over with its own list', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const old = await node.plugin({ socketName: 'old.sock' });
    const successor = await node.plugin({ socketName: 'new.sock', devices: ids(2, 'new') });
    await faultyPlugin(scope, join(node.directory, 'mute.sock'), { list: null });
    await node.register({ endpoint: 'mute.sock' });
    old.setDevices(ids(3));
    await expect.poll(() => node.pluginAt(old.socket)).toMatchObject({ devices: { total: 3 } });
    expect(await node.resource()).toMatchObject({ capacity: 2 });
    await successor.close();
    await expect.poll(() => node.resource()).toMatchObject({ capacity: 3, allocatable: 3 });
    expect(old.streams).toEqual({ accepted: 1, open: 1 });
  });

  test('a slow registration does not displace a later one', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    let release;
    const plugin = await faultyPlugin(scope, join(node.directory, 'a.sock'), {
      async getDevicePluginOptions() {
        if (!release) await new Promise((resolve) => (release = resolve));
        return { preStartRequired: false, getPreferredAllocationAvailable: false };
      },
    });
    const slow = node.register({ endpoint: 'a.sock' });
    await expect.poll(() => release).toBeDefined();
    await node.register({ endpoint: 'a.sock' });
    release();
    await slow;
    await expect.poll(() => [plugin.connections.open, plugin.streams.open]).toEqual([1, 1]);
    expect(plugin.streams.accepted).toBe(1);
  });

  test('a lost stream is reopened while its socket exists, and no longer', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await faultyPlugin(scope, join(node.directory, 'a.sock'));
    await node.register({ endpoint: 'a.sock' });
    await expect.poll(() => node.resource()).toMatchObject({ allocatable: 1 });
    plugin.list = listOf('d0', 'd1');
    plugin.cut.notify();
    await expect.poll(() => node.resource()).toMatchObject({ allocatable: 2 });
    expect(plugin.streams).toEqual({ accepted: 2, open: 1 });

    // A successor at the same path has not registered, so it must not be dialled.
    const stranger = await faultyPlugin(scope, plugin.socket);
    plugin.cut.notify();
    await expect.poll(() => node.plugins()).toEqual([]);
    expect(stranger.connections.accepted).toBe(0);
    await expect.poll(() => plugin.connections.open).toBe(0);
  });

  test('a Register cancels the redial, and a working stream is not reopened', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await faultyPlugin(scope, join(node.directory, 'a.sock'));
    const redialling = () => JSON.stringify(node.manager.census()).includes('"redial"');
    await node.register({ endpoint: 'a.sock' });
    await expect.poll(() => plugin.streams.open).toBe(1);
    plugin.cut.notify();
    await expect.poll(redialling, { interval: 1 }).toBe(true);
    await node.register({ endpoint: 'a.sock' });
    await expect.poll(() => node.resource()).toMatchObject({ allocatable: 1 });
    expect(redialling()).toBe(false);
    await expect.poll(() => [plugin.connections.open, plugin.streams.open]).toEqual([1, 1]);
    // Past the moment at which the cancelled redial was due.
    const { accepted } = plugin.streams;
    await scope.sleep(1_000);
    expect(plugin.streams).toEqual({ accepted, open: 1 });
  });

  test('a dead socket is given up once another serves its resource', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const crashing = await faultyPlugin(scope, join(node.directory, 'bound.sock'));
    const dead = join(node.directory, 'dead.sock');
    linkSync(crashing.socket, dead);
    await node.register({ endpoint: 'dead.sock' });
    await crashing.close();
    await expect
      .poll(() => node.pluginAt(dead))
      .toMatchObject({
        state: 'disconnected',
        lastError: expect.stringContaining('nothing listens on'),
      });
    await node.plugin();
    await expect.poll(() => node.pluginAt(dead)).toBeUndefined();
  });

  test('a list of 23 MB is accepted, and crosses the bus in pages', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const list = encoded(listOf(...ids(100_000, 'x'.repeat(215))));
    expect(list.length).toBeGreaterThan(23e6);
    await faultyPlugin(scope, join(node.directory, 'a.sock'), { list });
    await node.register({ endpoint: 'a.sock' });
    await expect
      .poll(() => node.resource(), { timeout: 40_000 })
      .toMatchObject({ allocatable: 100_000 });
    expect(await node.devices()).toHaveLength(100_000);
  });
});

describe('bad input', () => {
  test.for([
    [
      { version: 'v1alpha' },
      'requested API version "v1alpha" is not supported by kubelet. Supported version is ["v1beta1"]',
    ],
    [{ resourceName: 'gpu' }, 'the ResourceName "gpu" is invalid: write it as domain/name'],
    [{ endpoint: '../other.sock' }, 'the endpoint "../other.sock" is invalid'],
    [{ endpoint: 'kubelet.sock' }, 'the endpoint "kubelet.sock" is invalid'],
    [{ endpoint: 'x'.repeat(120) }, 'the limit is 107'],
    [{ endpoint: 'absent.sock' }, 'there is no socket at that path'],
  ])('Register with %j is refused, and others go on', async ([request, message]) => {
    await using scope = testScope();
    const node = await startNode(
      scope,
      request.endpoint === 'absent.sock' ? { pluginDialTimeoutMs: 1_500 } : {},
    );
    const good = await node.plugin({ resourceName: 'example.com/good' });
    const error = await node.register({ endpoint: 'a.sock', ...request }).catch((e) => e);
    expect(error).toMatchObject({
      code: status.UNKNOWN,
      details: expect.stringContaining(message),
    });
    const failed = (await node.plugins()).filter(({ state }) => state === 'failed');
    expect(failed).toMatchObject([{ lastError: error.details }]);
    expect(good.streams).toEqual({ accepted: 1, open: 1 });
  });

  test('a socket that never answers, and an options call that hangs, have deadlines', async () => {
    await using scope = testScope();
    const node = await startNode(scope, {
      pluginDialTimeoutMs: 1_500,
      pluginOptionsTimeoutMs: 200,
    });
    let [accepted, open] = [0, 0];
    const mute = ownServer(
      scope,
      createServer((socket) => {
        accepted++;
        open++;
        socket.resume().once('close', () => open--);
      }),
    );
    await once(mute.listen(join(node.directory, 'mute.sock')), 'listening');
    const slow = await faultyPlugin(scope, join(node.directory, 'slow.sock'), {
      getDevicePluginOptions: (_request, call) => hang(call.scope),
    });
    await Promise.all([
      expect(node.register({ endpoint: 'mute.sock' })).rejects.toThrow(
        'failed to dial device plugin: no gRPC server answered',
      ),
      expect(node.register({ endpoint: 'slow.sock' })).rejects.toThrow(
        'failed to get device plugin options: no answer in 200 ms',
      ),
      expect.poll(() => accepted).toBeGreaterThan(0),
    ]);
    await expect.poll(() => [open, slow.connections.open]).toEqual([0, 0]);
    expect((await node.plugins()).map(({ state }) => state)).toEqual(['failed', 'failed']);
  });

  test.for([
    ['a repeated ID', () => listOf('a', 'b', 'a'), 'the device ID "a" twice', 2],
    ['an empty ID', () => listOf('a', ''), 'an empty ID', 1],
    ['the wrong shape', () => Buffer.of(0x08, 0x01), 'the list has the wrong shape', undefined],
    [
      'more than 64 MiB',
      () => Buffer.alloc(64 * 2 ** 20 + 1),
      'over the limit of 64 MiB',
      undefined,
    ],
  ])('a list with %s is reported at both ends', async ([, list, message, capacity]) => {
    await using scope = testScope();
    const node = await startNode(scope);
    await node.plugin({ resourceName: 'example.com/good' });
    const plugin = await faultyPlugin(scope, join(node.directory, 'a.sock'), { list: list() });
    await node.register({ endpoint: 'a.sock' });
    await expect
      .poll(async () => (await node.pluginAt(plugin.socket)).lastError)
      .toContain(message);
    await expect.poll(() => plugin.complaints[0]).toContain(message);
    expect(await node.problems()).toEqual([expect.stringContaining(message)]);
    expect((await node.resource())?.capacity).toBe(capacity);
    expect(await node.resource('example.com/good')).toMatchObject({ allocatable: 4 });
  });

  test('a reply of the wrong shape is named', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    await faultyPlugin(scope, join(node.directory, 'a.sock'), {
      getDevicePluginOptions: () => Buffer.of(0x1a, 0x7f),
    });
    await expect(node.register({ endpoint: 'a.sock' })).rejects.toThrow(
      'the reply has the wrong shape',
    );
  });

  test('refusals are bounded, and a success clears them', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    for (const name of ids(105))
      await node.register({ resourceName: name, endpoint: 'a.sock' }).catch(() => 0);
    expect(await node.plugins()).toHaveLength(100);
    expect(await node.metrics()).toContain(
      'kubelet_device_plugin_registration_total{resource_name="other"} 105',
    );
    await node.plugin({ socketName: 'a.sock' });
    await expect.poll(() => node.plugins()).toHaveLength(1);
  });
});

describe('the directory', () => {
  test('a start unlinks only the sockets directly in it, and plugins register again', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await node.plugin();
    mkdirSync(join(node.directory, 'sub'));
    const nested = await faultyPlugin(scope, join(node.directory, 'sub', 'a.sock'));
    const stale = await faultyPlugin(scope, join(node.directory, 'stale.sock'));
    writeFileSync(join(node.directory, 'notes.sock'), '');
    await node.restart();
    const paths = [nested.socket, join(node.directory, 'notes.sock'), stale.socket];
    expect(paths.map(existsSync)).toEqual([true, true, false]);
    await expect.poll(() => node.resource()).toMatchObject({ allocatable: 4 });
    await expect.poll(() => [plugin.connections.open, plugin.streams.open]).toEqual([1, 1]);
  });

  test("a live agent's directory is refused, and left as it is", async () => {
    await using scope = testScope();
    const node = await startNode(scope, {}, { running: false });
    const neighbour = await faultyPlugin(scope, join(node.directory, 'kubelet.sock'));
    await expect(node.start()).rejects.toThrow('a live agent serves');
    expect(existsSync(neighbour.socket)).toBe(true);
  });

  test('kubelet.sock is served anew when it is removed', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await node.plugin();
    rmSync(join(node.directory, 'kubelet.sock'));
    await expect.poll(() => plugin.registrations).toBe(2);
  });
});

test('health, disconnect and expiry', async () => {
  await using scope = testScope();
  const node = await startNode(scope, { deviceExpiryMs: 1_500 });
  const events = await node.recordEvents();
  const plugin = await node.plugin();
  const pod = node.pod([app({ [GPU]: 1 })]);
  await pod.allocate();
  plugin.setDevices([{ id: 'd0', healthy: false }, 'd1', 'd2']);
  await expect
    .poll(() => node.resource())
    .toEqual({ name: GPU, capacity: 3, allocatable: 2, free: 2, unhealthyInUse: ['d0'] });
  expect(await pod.preStart()).toEqual({ outcome: 'ready' });

  await plugin.close();
  const disconnected = { name: 'resource-changed', resource: GPU, capacity: 3, allocatable: 0 };
  await expect.poll(() => events).toContainEqual(disconnected);
  await expect.poll(() => node.resource()).toMatchObject({ capacity: 0, unhealthyInUse: ['d0'] });
  expect(await node.devices()).toMatchObject([
    { id: 'd0', health: 'Missing', holder: { run: 1, name: 'pod-1', containers: ['main'] } },
  ]);
  pod.finish();
  await expect.poll(() => node.resources()).toEqual([]);
  await expect
    .poll(() => events.map(({ name }) => name))
    .toEqual([
      'device-plugin-connected',
      'resource-changed',
      'devices-allocated',
      'resource-changed',
      'device-plugin-disconnected',
      'resource-changed',
      'resource-expired',
      'devices-released',
    ]);
});
