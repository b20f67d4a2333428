import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { connect, implement, serve } from '@caulk/grpc';
import { DevicePluginClient, RegistrationService } from '@caulk/proto/deviceplugin';
import { RegistrationClient } from '@caulk/proto/pluginregistration';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { startDevicePlugin } from '../src/index.js';

const start = (scope, options = {}) =>
  startDevicePlugin(scope, {
    resourceName: 'example.com/widget',
    devices: ['a'],
    rootDir: tempDir(scope),
    ...options,
  });
const host = (scope, directory, register) =>
  serve(scope, join(directory, 'kubelet.sock'), [implement(RegistrationService, { register })]);

test('it waits for the host, and registers again when kubelet.sock or its own socket is made anew', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const requests = [];
  const register = (request) => (requests.push(request), {});
  const plugin = await start(scope, { directory });
  const first = await host(scope, directory, register);
  await expect
    .poll(() => requests)
    .toMatchObject([
      {
        version: 'v1beta1',
        endpoint: 'example.com_widget.sock',
        resourceName: 'example.com/widget',
      },
    ]);
  await expect.poll(() => plugin.registrations).toBe(1);
  await first.close();
  const second = await host(scope, directory, register);
  await expect.poll(() => plugin.registrations).toBe(2);
  rmSync(plugin.socket);
  await expect.poll(() => plugin.registrations).toBe(3);
  await expect.poll(() => second.connections).toEqual({ accepted: 2, open: 0 });
  expect(existsSync(plugin.socket)).toBe(true);
  await plugin.close();
  expect(existsSync(plugin.socket)).toBe(false);
});

test('a refusal is reported once, retried, and named by ready', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const errors = [];
  const { connections } = await host(scope, directory, () => Promise.reject(new Error('bad name')));
  const plugin = await start(scope, { directory, onError: ({ message }) => errors.push(message) });
  await expect.poll(() => connections.accepted).toBeGreaterThan(2);
  expect(errors).toEqual(['bad name']);
  await expect(plugin.ready(10)).rejects.toThrow(
    'example.com/widget was not registered in 10 ms: bad name',
  );
});

test('it serves lists and allocations, and counts its streams and connections', async () => {
  await using scope = testScope();
  const allocate = (ids) => ({
    envs: { A: ids.join() },
    mounts: [{ hostPath: '/lib' }],
    deviceNodes: [{ hostPath: '/dev/a' }],
    cdiDevices: ['v/c=a'],
  });
  const plugin = await start(scope, { allocate, preStart: () => undefined });
  const client = connect(scope, DevicePluginClient, plugin.socket);
  expect(await client.call('getDevicePluginOptions', {})).toEqual({
    preStartRequired: true,
    getPreferredAllocationAvailable: false,
  });
  const lists = client.stream('listAndWatch', {});
  expect((await lists.next()).value.devices).toEqual([{ ID: 'a', health: 'Healthy' }]);
  plugin.setDevices([{ id: 'b', healthy: false, numaNodes: [1] }]);
  expect((await lists.next()).value.devices).toEqual([
    { ID: 'b', health: 'Unhealthy', topology: { nodes: [{ ID: 1n }] } },
  ]);
  expect(
    (await client.call('allocate', { containerRequests: [{ devicesIds: ['b'] }] }))
      .containerResponses,
  ).toEqual([
    {
      envs: { A: 'b' },
      annotations: {},
      mounts: [{ hostPath: '/lib', containerPath: '/lib', readOnly: false }],
      devices: [{ hostPath: '/dev/a', containerPath: '/dev/a', permissions: 'rw' }],
      cdiDevices: [{ name: 'v/c=a' }],
    },
  ]);
  expect([plugin.streams, plugin.connections]).toEqual(Array(2).fill({ accepted: 1, open: 1 }));
  await client.close();
  await expect
    .poll(() => [plugin.streams, plugin.connections])
    .toEqual(Array(2).fill({ accepted: 1, open: 0 }));
});

test('on the watcher route it answers the handshake', async () => {
  await using scope = testScope();
  const errors = [];
  const plugin = await start(scope, {
    route: 'watcher',
    onError: ({ message }) => errors.push(message),
  });
  expect(plugin.socket).toContain('/plugins_registry/');
  const client = connect(scope, RegistrationClient, plugin.socket);
  expect(await client.call('getInfo', {})).toEqual({
    type: 'DevicePlugin',
    name: 'example.com/widget',
    endpoint: '',
    supportedVersions: ['v1beta1'],
  });
  await client.call('notifyRegistrationStatus', { pluginRegistered: false, error: 'no' });
  await client.call('notifyRegistrationStatus', { pluginRegistered: true, error: '' });
  expect([errors, plugin.registrations]).toEqual([['no'], 1]);
});

test.for([
  [{ devices: ['a', { id: 'a' }] }, 'the device ID "a" is listed twice'],
  [{ devices: [''] }, 'an empty ID'],
  [{ socketName: '../a.sock' }, 'socketName must be a file name'],
  [{ socketName: 'x'.repeat(120) }, 'the limit is 107'],
])('%j is refused', async ([options, message]) => {
  await using scope = testScope();
  await expect(start(scope, options)).rejects.toThrow(message);
});

test('a list past 64 MiB is refused, and the old one stays', async () => {
  await using scope = testScope();
  const plugin = await start(scope);
  expect(() => plugin.setDevices(['x'.repeat(64 * 2 ** 20)])).toThrow('the limit is 64 MiB');
  const lists = connect(scope, DevicePluginClient, plugin.socket).stream('listAndWatch', {});
  expect((await lists.next()).value.devices).toMatchObject([{ ID: 'a' }]);
});
