import { once } from 'node:events';
import {
  chmodSync,
  linkSync,
  mkdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { serve } from '@caulk/grpc';
import { ownServer } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { rounds } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { csiDriver, registrar } from './support/sockets.js';
import { runningWatcher, watcherLab } from './support/watcher.js';

const states = async (lab) => (await lab.sockets()).map(({ state }) => state);
const life = (name) => [`validate ${name}`, `register ${name}`, `deregister ${name}`];

test(
  'sockets made in nested directories while the watcher starts each see validate, register, notify',
  { timeout: 180_000 },
  async () => {
    await using scope = testScope();
    const lab = await watcherLab(scope);
    await lab.handleDevicePlugins();
    const count = rounds(1_000);
    const plugins = [];
    let started;
    let madeBeforeStart;
    for (let n = 0; n < count; n++) {
      if (n === count / 5) started = lab.start().then(() => (madeBeforeStart = plugins.length));
      const name = `example.com/d${n}`;
      const onNotify = (accepted) => lab.steps.push(`${accepted ? 'notify' : 'refuse'} ${name}`);
      const directories = [`a${n % 7}`, `b${n % 31}`, `c${n}`].slice(0, n % 4);
      plugins.push(await registrar(scope, lab.at(...directories, `${n}`), { name }, { onNotify }));
      // Paced until the watcher is up, so that sockets come before, during and after its start.
      if (started && madeBeforeStart === undefined && n < count * 0.8) await scope.sleep(2);
      else if (madeBeforeStart === undefined) await started;
    }
    await expect
      .poll(() => states(lab), { timeout: 150_000, interval: 250 })
      .toEqual(Array(count).fill('registered'));
    expect(madeBeforeStart).toBeGreaterThan(count / 5);
    expect(madeBeforeStart).toBeLessThan(count);
    const seen = Array.from({ length: count }, () => []);
    for (const [step, n] of lab.steps.map((each) => each.split(' example.com/d')))
      seen[n].push(step);
    expect(seen).toEqual(Array(count).fill(['validate', 'register', 'notify']));
    await expect.poll(() => plugins.filter(({ connections }) => connections.open > 0)).toEqual([]);
  },
);

test('a removed socket is deregistered with no call to the plugin, and leaves nothing', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  const events = [];
  lab.bus.subscribeAll(scope, ({ name }) => events.push(name));
  await lab.bus.flush();
  await using _leaks = checkLeaks(lab.watcher);
  const plugin = await registrar(scope, lab.at('deep', 'er', 'no-suffix'), { name: 'a' });
  await expect.poll(() => states(lab)).toEqual(['registered']);
  expect(await lab.metrics()).toContain(
    `plugin_manager_total_plugins{socket_path="${plugin.socket}",state="actual_state_of_world"} 1`,
  );
  chmodSync(plugin.socket, 0o600);
  rmSync(lab.at('deep'), { recursive: true });
  await expect.poll(() => lab.steps).toEqual(life('a'));
  expect(plugin.connections).toEqual({ accepted: 1, open: 0 });
  await expect.poll(() => events).toEqual(['plugin-registered', 'plugin-deregistered']);
  expect(await lab.metrics()).not.toContain(plugin.socket);
});

test('dot names, other files and links to directories are skipped', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  await registrar(scope, lab.at('.hidden.sock'));
  await registrar(scope, lab.at('.hidden', 'a.sock'));
  writeFileSync(lab.at('file.sock'), '');
  symlinkSync(lab.at(), lab.at('loop'));
  const plugin = await registrar(scope, lab.at('last.sock'));
  await expect
    .poll(() => lab.sockets())
    .toMatchObject([{ socket: plugin.socket, state: 'registered' }]);
});

test('a replaced socket is deregistered first, and one renamed away counts as removed', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  await registrar(scope, lab.at('p.sock'), { name: 'a' });
  await expect.poll(() => states(lab)).toEqual(['registered']);
  const successor = await registrar(scope, lab.at('p.sock'), { name: 'b' });
  await expect.poll(() => successor.notices).toEqual([true]);
  renameSync(successor.socket, join(lab.rootDir, 'away.sock'));
  await expect.poll(() => lab.steps).toEqual([...life('a'), ...life('b')]);
});

test('a directory that is renamed, or deleted and made again, is followed', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  const registered = async () =>
    (await lab.sockets()).flatMap((s) => (s.state === 'registered' ? s.socket : []));
  await registrar(scope, lab.at('old', 'p.sock'));
  await expect.poll(registered).toEqual([lab.at('old', 'p.sock')]);
  renameSync(lab.at('old'), lab.at('new'));
  await expect.poll(registered).toEqual([lab.at('new', 'p.sock')]);
  for (const doomed of [lab.at('new'), lab.at(), lab.at()]) {
    rmSync(doomed, { recursive: true });
    mkdirSync(doomed);
    await expect.poll(registered).toEqual([]);
    const plugin = await registrar(scope, join(doomed, 'q.sock'));
    await expect.poll(registered).toEqual([plugin.socket]);
  }
});

describe('retries', () => {
  test.for(['validate', 'register'])(
    'a failed %s is told to the plugin, and tried again',
    async (failing) => {
      await using scope = testScope();
      const lab = await runningWatcher(scope);
      let failures = 0;
      lab.verdict = (step) => (step === failing && failures++ === 0 ? { refusal: 'not now' } : {});
      const plugin = await registrar(scope, lab.at('p.sock'));
      await expect.poll(() => plugin.notices).toEqual(['not now', true]);
      await expect
        .poll(async () => (await lab.sockets())[0])
        .toEqual(expect.not.objectContaining({ lastError: 'not now' }));
      await expect.poll(() => plugin.connections).toEqual({ accepted: 2, open: 0 });
    },
  );

  test('a failed notify is tried again from the dial, and its registration is undone first', async () => {
    await using scope = testScope();
    const lab = await runningWatcher(scope);
    const driver = await csiDriver(scope, join(lab.rootDir, 'csi.sock'));
    let calls = 0;
    const onNotify = () => (calls++ === 0 ? Promise.reject(new Error('busy')) : undefined);
    const info = {
      type: 'CSIPlugin',
      name: 'disk',
      endpoint: driver.address,
      supportedVersions: ['1.0.0'],
    };
    const plugin = await registrar(scope, lab.at('p.sock'), info, { onNotify });
    await expect.poll(() => states(lab)).toEqual(['registered']);
    expect(plugin.notices).toEqual([true, true]);
  });

  test("a fresh socket does not inherit a dead one's attempt or backoff", async () => {
    await using scope = testScope();
    // Were the first attempt not cancelled, it would outlast the test.
    const lab = await runningWatcher(scope, { pluginDialTimeoutMs: 600_000 });
    let open = 0;
    const mute = ownServer(
      scope,
      createServer((socket) => {
        open++;
        socket.resume().once('close', () => open--);
      }),
    );
    await once(mute.listen(join(lab.rootDir, 'mute')), 'listening');
    linkSync(join(lab.rootDir, 'mute'), lab.at('p.sock'));
    await expect.poll(() => open).toBe(1);
    const other = await registrar(scope, lab.at('other.sock'));
    await expect.poll(() => other.notices).toEqual([true]);

    const times = [];
    const getInfo = () => (times.push(performance.now()), Promise.reject(new Error('broken')));
    await registrar(scope, lab.at('p.sock'), {}, { getInfo });
    await expect.poll(() => [open, times.length]).toEqual([0, 3]);
    expect(times[2] - times[1]).toBeGreaterThan(950);
    const fresh = await registrar(scope, lab.at('p.sock'));
    await expect.poll(() => fresh.notices).toEqual([true]);
    // The failing one was in a wait of 2 s or more, and no timer of it is left.
    await expect
      .poll(() =>
        JSON.stringify(
          lab.watcher.census().children[0].children.filter(({ kind }) => kind === 'socket'),
        ),
      )
      .not.toContain('timer');
  });

  test("device-manager's absence is not the plugin's fault, and its return ends the backoff", async () => {
    await using scope = testScope();
    const lab = await watcherLab(scope);
    await lab.start();
    const plugin = await registrar(scope, lab.at('p.sock'));
    await expect
      .poll(() => lab.sockets())
      .toMatchObject([{ state: 'registering', lastError: 'device-manager is not running' }]);
    await lab.handleDevicePlugins();
    await expect.poll(() => plugin.notices).toEqual([true]);
  });
});

describe('bad input', () => {
  test.for([
    [{ type: 'Toaster' }, 'no handler is registered for the plugin type "Toaster"'],
    [{ endpoint: 'relative.sock' }, 'the endpoint "relative.sock" is invalid'],
    [
      { type: 'CSIPlugin', name: 'disk', supportedVersions: ['0.3.0', '2.0.0'] },
      'none of the CSI versions',
    ],
    [
      { type: 'CSIPlugin', name: '', supportedVersions: ['1.0.0'] },
      'the driver name "" is invalid',
    ],
    [
      { type: 'DRAPlugin', name: 'gpu', supportedVersions: ['v1alpha3'] },
      'none of the DRA versions',
    ],
  ])('%j is refused at both ends', async ([info, message]) => {
    await using scope = testScope();
    const lab = await runningWatcher(scope);
    const plugin = await registrar(scope, lab.at('p.sock'), info);
    await expect
      .poll(() => lab.sockets())
      .toMatchObject([{ state: 'failed', lastError: expect.stringContaining(message) }]);
    expect(plugin.notices[0]).toContain(message);
  });

  test('a dead socket and a GetInfo that hangs are named', async () => {
    await using scope = testScope();
    const lab = await runningWatcher(scope, {
      pluginDialTimeoutMs: 1_000,
      pluginInfoTimeoutMs: 1_000,
    });
    const gone = await serve(scope, join(lab.rootDir, 'gone'), []);
    linkSync(gone.address, join(lab.rootDir, 'dead'));
    await gone.close();
    renameSync(join(lab.rootDir, 'dead'), lab.at('dead.sock'));
    await registrar(
      scope,
      lab.at('slow.sock'),
      {},
      { getInfo: (_request, call) => call.scope.sleep(Infinity) },
    );
    await expect
      .poll(async () => (await lab.sockets()).map(({ lastError }) => lastError))
      .toEqual([
        expect.stringContaining('remove the socket if it is left over'),
        'GetInfo: no answer in 1000 ms',
      ]);
  });
});

test('a CSI driver is asked for its node, and only a higher version may join it', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  const driver = await csiDriver(scope, join(lab.rootDir, 'csi.sock'));
  const nameless = await csiDriver(scope, join(lab.rootDir, 'bad.sock'), '');
  const csi = (file, version, name = 'disk', { address } = driver) =>
    registrar(scope, lab.at(file), {
      type: 'CSIPlugin',
      name,
      endpoint: address,
      supportedVersions: [version],
    });
  const first = await csi('1.sock', '1.2.0');
  await expect
    .poll(() => lab.sockets())
    .toMatchObject([
      {
        state: 'registered',
        version: '1.2.0',
        csiNode: { nodeId: 'node-7', maxVolumes: 16, topology: { zone: 'a' } },
      },
    ]);
  const same = await csi('2.sock', '1.2.0');
  await expect.poll(() => same.notices[0]).toContain('offer a higher version');
  await first.close();
  await expect.poll(() => same.notices.at(-1)).toBe(true);
  const [higher, bad] = [
    await csi('3.sock', '1.10.0'),
    await csi('4.sock', '1.0.0', 'other', nameless),
  ];
  await expect
    .poll(() => [higher.notices[0], bad.notices[0]])
    .toEqual([true, expect.stringContaining('the node ID is empty')]);
  await expect.poll(() => driver.connections.open).toBe(0);
});

test('a DRA channel reconnects by itself, and ends with its timers at deregistration', async () => {
  await using scope = testScope();
  const lab = await runningWatcher(scope);
  const endpoint = join(lab.rootDir, 'dra.sock');
  const info = {
    type: 'DRAPlugin',
    name: 'gpu.example.com',
    endpoint,
    supportedVersions: ['v2', 'v1beta1.DRAPlugin', 'v1.DRAPlugin'],
  };
  const leaks = checkLeaks(lab.watcher);
  const before = await serve(scope, endpoint, []);
  const plugin = await registrar(scope, lab.at('p.sock'), info);
  await expect
    .poll(() => lab.sockets())
    .toMatchObject([{ state: 'registered', version: 'v1beta1.DRAPlugin', connected: true }]);
  const duplicate = await registrar(scope, lab.at('q.sock'), info);
  await expect.poll(() => duplicate.notices[0]).toContain('remove one of the two sockets');
  await duplicate.close();

  await before.close();
  await expect.poll(() => lab.sockets()).toMatchObject([{ connected: false }]);
  const after = await serve(scope, endpoint, []);
  await expect.poll(() => lab.sockets()).toMatchObject([{ connected: true }]);
  await plugin.close();
  await expect.poll(() => after.connections).toEqual({ accepted: 1, open: 0 });
  await leaks.verify();
});
