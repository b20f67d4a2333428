import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { realEnv } from '@caulk/env/real';
import { connect, serve } from '@caulk/grpc';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { start as startWatcher } from '@caulk/plugin-watcher';
import { RegisterRequest, RegistrationClient } from '@caulk/proto/deviceplugin';
import { testScope } from '@caulk/scope/testing';
import { busAddressFile } from '@caulk/service';
import { caulkCommand, run, runOk, spawnOwned, tempDir } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { faultyPlugin, listOf } from '../../apps/device-manager/test/support/faulty-plugin.js';
import { app, GPU, startNode } from '../../apps/device-manager/test/support/node.js';
import { csiDriver, registrar } from '../../apps/plugin-watcher/test/support/sockets.js';

const REPOSITORY = fileURLToPath(new URL('../..', import.meta.url));
const caulk = (scope, ...args) => run(scope, caulkCommand(), args);
const outcomes = ({ stdout }) =>
  stdout
    .trim()
    .split('\n')
    .map((line) => line.split(/\s+/, 2).join(' '));
const passes = (names) => names.split(' ').map((name) => `PASS ${name}`);

test('caulk plugins and caulk devices show state, errors, health and holders', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  const watcher = scope.child('watcher');
  await startWatcher(watcher, node.config, realEnv);
  await busAddressFile(realEnv, node.rootDir).write({ url: node.nats.url, nodeName: 'node' });
  const ask = (...args) => caulk(scope, ...args, '--root-dir', node.rootDir);
  await node.plugin({
    devices: [
      { id: 'g0', numaNodes: [1] },
      { id: 'g\x1b[2J\u009b2J', healthy: false },
    ],
  });
  await node.pod([app({ [GPU]: 1 })]).allocate();
  await registrar(scope, join(node.rootDir, 'plugins_registry/bad.sock'), { name: 'bad' });
  await expect
    .poll(async () => (await node.plugins()).map(({ state }) => state))
    .toEqual(['failed', 'serving']);

  const plugins = await ask('plugins');
  expect(plugins.code).toBe(0);
  expect(plugins.stdout).toMatch(
    /bad +DevicePlugin +failed +- +watcher .* the ResourceName "bad" is invalid/,
  );
  expect(plugins.stdout).toMatch(/example.com\/gpu +DevicePlugin +serving +1\/2 +kubelet/);
  const { stdout } = await ask('devices');
  expect(stdout).toMatch(/example.com\/gpu +g0 +Healthy +1 +default\/pod-1 +main/);
  expect(stdout).toMatch(/g\\u001b\[2J\\u009b2J +Unhealthy/);
  expect(JSON.parse((await ask('devices', GPU, '-o', 'json')).stdout).devices[0]).toMatchObject({
    id: 'g0',
    holder: { run: 1 },
  });
  expect((await ask('devices', '-o', 'json')).stdout).toContain('g\\u001b[2J\\u009b2J');
  expect(await ask('devices', 'example.com/none')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no devices of'),
  });

  await watcher.close();
  const partial = await ask('plugins', '-o', 'json');
  expect(JSON.parse(partial.stdout).plugins).toHaveLength(2);
  expect(partial).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('plugin-watcher is not running'),
  });
});

describe('caulk plugin check SOCKET', () => {
  test('passes a sound plugin, and allocates only if asked', async () => {
    await using scope = testScope();
    const calls = [];
    const plugin = await startDevicePlugin(scope, {
      resourceName: GPU,
      devices: ['a', 'b'],
      rootDir: tempDir(scope),
      route: 'watcher',
      prefer: () => ['b'],
      allocate: (ids) => (calls.push(ids), { envs: { GPU: 'b' } }),
      preStart: (ids) => calls.push(ids),
    });
    const plain = await caulk(scope, 'plugin', 'check', plugin.socket, '-o', 'json');
    expect([plain.code, JSON.parse(plain.stdout).passed, calls]).toEqual([0, true, []]);
    const full = await caulk(scope, 'plugin', 'check', plugin.socket, '--allocate');
    expect(outcomes(full)).toEqual(
      passes(
        'handshake version name endpoint options notify list prefer allocate pre-start reconnect',
      ),
    );
    expect([full.code, calls]).toEqual([0, [['b'], ['b']]]);
  });

  test('passes a CSI driver and a DRA plugin', async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    const { address: endpoint } = await csiDriver(scope, join(directory, 'service.sock'));
    for (const [type, version] of [
      ['CSIPlugin', '1.0.0'],
      ['DRAPlugin', 'v1.DRAPlugin'],
    ]) {
      const { socket } = await registrar(scope, join(directory, type), {
        type,
        name: 'x',
        endpoint,
        supportedVersions: [version],
      });
      expect(outcomes(await caulk(scope, 'plugin', 'check', socket))).toEqual(
        passes('handshake version name endpoint register notify reconnect'),
      );
    }
  });

  test.for([
    ['no socket', async (_scope, socket) => socket, /FAIL +handshake .*is not a socket/],
    [
      'a bad name',
      (scope, socket) => registrar(scope, socket, { name: 'gpu' }),
      /FAIL +name .*write it as domain\/name/,
    ],
    [
      'a repeated ID',
      (scope, socket) => faultyPlugin(scope, socket, { list: listOf('a', 'a') }),
      /FAIL +list .*make each ID unique/,
    ],
    [
      'no list',
      (scope, socket) => faultyPlugin(scope, socket, { list: null }),
      /FAIL +list .*as soon as the stream opens/,
    ],
    [
      'a stream that ends',
      (scope, socket) =>
        faultyPlugin(scope, socket, { listAndWatch: (_r, { send }) => send(listOf('a')) }),
      /FAIL +list .*keep that stream open/,
    ],
    [
      'no Allocate',
      (scope, socket) => faultyPlugin(scope, socket),
      /FAIL +allocate .*UNIMPLEMENTED.*\nPASS +reconnect/,
    ],
  ])('fails on %s, with the mend', async ([, make, pattern]) => {
    await using scope = testScope();
    const socket = join(tempDir(scope), 'p.sock');
    await make(scope, socket);
    const result = await caulk(scope, 'plugin', 'check', socket, '--allocate', '--timeout', '2s');
    expect(result).toMatchObject({ code: 1, stdout: expect.stringMatching(pattern), stderr: '' });
  });
});

describe('caulk plugin check --dir', () => {
  test("runs the manual's example, which passes, and stops it", async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    const [, example] = /```ts\n(.*?)```/s.exec(
      readFileSync(join(REPOSITORY, 'docs/writing-a-plugin.md'), 'utf8'),
    );
    const esbuild = createRequire(import.meta.url).resolve('esbuild/bin/esbuild');
    const banner =
      "--banner:js=import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";
    const flags = [
      '--bundle',
      '--loader=ts',
      '--format=esm',
      '--platform=node',
      '--target=node20',
      '--conditions=@caulk/source',
      banner,
    ];
    writeFileSync(join(rootDir, 'ttyUSB0'), '');
    const script = join(rootDir, 'example.mjs');
    await runOk(scope, esbuild, [...flags, `--outfile=${script}`], {
      input: example,
      cwd: REPOSITORY,
    });

    const directory = join(rootDir, 'device-plugins');
    const args = [
      'plugin',
      'check',
      '--dir',
      directory,
      '--allocate',
      '--timeout',
      '40s',
      '--',
      process.execPath,
      '--no-warnings',
      script,
    ];
    const result = await run(scope, caulkCommand(), args, {
      env: { ROOT_DIR: rootDir, DEV_DIR: rootDir },
    });
    expect(outcomes(result)).toEqual(
      passes('register version name endpoint options list allocate reconnect'),
    );
    expect(result).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('ttyUSB0 comes with device /dev/ttyUSB0'),
    });
    expect(
      ['kubelet.sock', 'example.com_serial.sock'].map((name) => existsSync(join(directory, name))),
    ).toEqual([false, false]);
  });

  test.for([
    ['registers only once', GPU, /PASS +list.*FAIL +reconnect .*register again/s, undefined],
    [
      'has a bad name',
      'gpu',
      /FAIL +name/,
      expect.stringContaining('the ResourceName "gpu" is invalid'),
    ],
  ])('fails a plugin that %s', async ([, resourceName, pattern, told]) => {
    await using scope = testScope();
    const directory = tempDir(scope);
    await faultyPlugin(scope, join(directory, 'p.sock'));
    const check = spawnOwned(scope, caulkCommand(), [
      'plugin',
      'check',
      '--dir',
      directory,
      '--timeout',
      '3s',
    ]);
    await expect.poll(() => existsSync(join(directory, 'kubelet.sock'))).toBe(true);
    const kubelet = connect(scope, RegistrationClient, join(directory, 'kubelet.sock'));
    const request = RegisterRequest.fromPartial({
      version: 'v1beta1',
      endpoint: 'p.sock',
      resourceName,
    });
    expect(
      await kubelet.call('register', request).then(
        () => undefined,
        ({ details }) => details,
      ),
    ).toEqual(told);
    expect((await check.exited).code).toBe(1);
    expect(check.stdout()).toMatch(pattern);
  });

  test('checks every resource, and fails none for having no devices', async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    const directory = join(rootDir, 'device-plugins');
    mkdirSync(directory);
    const check = spawnOwned(scope, caulkCommand(), [
      'plugin',
      'check',
      '--dir',
      directory,
      '--allocate',
      '-o',
      'json',
    ]);
    await expect.poll(() => existsSync(join(directory, 'kubelet.sock'))).toBe(true);
    const refuse = () => Promise.reject(new Error('it is \u009b2J broken'));
    const resources = [
      { resourceName: 'example.com/none', devices: [], allocate: refuse },
      { resourceName: 'example.com/good', devices: ['a'], allocate: () => ({}) },
      { resourceName: 'example.com/bad', devices: ['b\u009b2J'], allocate: refuse },
    ];
    await Promise.all(
      resources.map((each) =>
        startDevicePlugin(scope, { ...each, rootDir, onError: () => undefined }),
      ),
    );
    expect((await check.exited).code).toBe(1);
    expect(check.stdout()).not.toContain('\u009b');
    const { points } = JSON.parse(check.stdout());
    const outcomesOf = (point) =>
      Object.fromEntries(
        points
          .filter(({ name }) => name === point)
          .map(({ resource, outcome }) => [resource, outcome]),
      );
    expect(outcomesOf('allocate')).toEqual({
      'example.com/none': 'skip',
      'example.com/good': 'pass',
      'example.com/bad': 'fail',
    });
    expect(Object.values(outcomesOf('reconnect'))).toEqual(['pass', 'pass', 'pass']);
    expect(points.find(({ outcome }) => outcome === 'fail').detail).toContain('broken');
  });

  test('names a command that ends or cannot start', async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    writeFileSync(join(directory, 'text'), '');
    const check = async (...command) =>
      (await caulk(scope, 'plugin', 'check', '--dir', directory, '--', ...command)).stdout;
    expect(await check('sh', '-c', 'exit 3')).toMatch(/FAIL +register .*ended with exit code 3/);
    expect(await check(join(directory, 'text'))).toMatch(/FAIL +register .*could not be started/);
  });

  test("refuses a live agent's directory", async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    const agent = await serve(scope, join(directory, 'kubelet.sock'), []);
    const result = await caulk(scope, 'plugin', 'check', '--dir', directory);
    expect(result).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('a live agent serves'),
    });
    expect([agent.connections.accepted, existsSync(agent.address)]).toEqual([1, true]);
  });
});
