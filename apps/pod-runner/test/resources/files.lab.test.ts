import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { ContainerStatus } from '@caulk/proto/cri';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { describeWith, mountsUnder, rounds, spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { restartCountFromLogs } from '../../src/resources/logs/index.js';
import { migrateMarks } from '../../src/resources/directory.js';
import { sweep } from '../../src/resources/sweep.js';
import { readTerminationMessage } from '../../src/resources/termination-message.js';
import { projectFiles } from '../../src/resources/volumes/projection.js';
import { bindSubPath } from '../../src/resources/volumes/sub-path.js';
import { hostWith, podWith, runOf } from './support.js';

const EMPTY_DIR = 'volumes/kubernetes.io~empty-dir/v';

const mounting = (source, mount = {}, metadata = {}) =>
  podWith(
    { volumes: [{ name: 'v', ...source }] },
    { volumeMounts: [{ name: 'v', mountPath: '/v', ...mount }] },
    metadata,
  );
const read = (...parts) => fs.readFileSync(join(...parts), 'utf8');
const mount = (...args) => execFileSync('mount', args);
const leftIn = (directory) =>
  ['pods', 'logs', 'links', 'on-node'].flatMap((name) =>
    fs.existsSync(join(directory, name)) ? fs.readdirSync(join(directory, name)) : [],
  );

describeWith(['namespaces'], "a pod's files", () => {
  test('a pod leaves no mount, file or descriptor', async () => {
    await using scope = testScope();
    const { resources, remove, prepare, configure, directory } = hostWith(scope);
    const pod = mounting({ emptyDir: { medium: 'Memory' } }, { subPath: 'a/b' });
    // The rotation's own timer is set by then.
    await prepare(pod);
    await remove(pod);
    await using _leaks = checkLeaks(scope);
    for (let round = 0; round < rounds(50); round++) {
      await prepare(pod);
      await configure(pod);
      await configure(pod, { restartCount: 1 });
      const running = scope.child('running');
      resources.maintain(running, runOf(pod, [{ id: 'id', name: 'main', attempt: 1 }]));
      await expect.poll(() => leftIn(directory)).toContain('web-node_default_main-id.log');
      await running.close();
      expect(mountsUnder(directory)).toHaveLength(2);
      await remove(pod);
      expect([...mountsUnder(directory), ...leftIn(directory)]).toEqual([]);
    }
  });

  test("preparing again keeps the pod's data and modes, and mounts again after a reboot", async () => {
    await using scope = testScope();
    const { prepare, podDir } = hostWith(scope);
    const pod = mounting({ emptyDir: { medium: 'Memory', sizeLimit: '64Ki' } });
    const volume = podDir(pod, EMPTY_DIR);
    await prepare(pod);
    fs.writeFileSync(join(volume, 'kept'), 'data');
    fs.chmodSync(volume, 0o700);
    await prepare(pod);
    expect([read(volume, 'kept'), fs.statSync(volume).mode & 0o7777]).toEqual(['data', 0o700]);

    execFileSync('umount', [volume]);
    await prepare(pod);
    expect(fs.statSync(volume).mode & 0o7777).toBe(0o1777);
    expect(() => fs.writeFileSync(join(volume, 'big'), Buffer.alloc(100_000))).toThrow('ENOSPC');
  });

  test('clean-up never deletes through a mount', async () => {
    await using scope = testScope();
    const { remove, prepare, podDir, directory } = hostWith(scope);
    const precious = tempDir(scope);
    fs.writeFileSync(join(precious, 'data'), 'precious');
    const pod = mounting({ emptyDir: {} });
    await prepare(pod);
    const [inVolume, beside] = [podDir(pod, EMPTY_DIR, 'with space'), podDir(pod, 'unknown')];
    for (const target of [inVolume, inVolume, beside]) mount('--bind', '-m', precious, target);
    fs.symlinkSync(precious, podDir(pod, EMPTY_DIR, 'link'));

    await expect(remove(pod)).rejects.toThrow(`${beside} is a mount`);
    expect(fs.existsSync(inVolume)).toBe(false);
    while (mountsUnder(beside).length > 0) execFileSync('umount', [beside]);
    await remove(pod);
    expect([read(precious, 'data'), leftIn(directory)]).toEqual(['precious', []]);
  });

  test("removing a subPath leaves the node's own mounts inside it", async () => {
    await using scope = testScope();
    const { remove, prepare, configure, directory } = hostWith(scope);
    const shared = tempDir(scope);
    const pod = mounting({ hostPath: { path: shared } }, { subPath: 'sub' });
    await prepare(pod);
    await configure(pod);
    mount('-t', 'tmpfs', '-m', 'tmpfs', join(shared, 'sub/disk'));
    expect(mountsUnder(directory)).toHaveLength(2);
    await remove(pod);
    expect([mountsUnder(directory), mountsUnder(shared)]).toEqual([[], [join(shared, 'sub/disk')]]);
  });

  test('a tree deeper than a path may be long is removed', async () => {
    await using scope = testScope();
    const { remove, prepare, podDir, directory } = hostWith(scope);
    const pod = mounting({ emptyDir: {} });
    await prepare(pod);
    execFileSync('mkdir', ['-p', `${'d'.repeat(200)}/`.repeat(30)], {
      cwd: podDir(pod, EMPTY_DIR),
    });
    await remove(pod);
    expect(leftIn(directory)).toEqual([]);
  });

  test('no subPath leads out of its volume', async () => {
    await using scope = testScope();
    const { prepare, configure, podDir } = hostWith(scope);
    const outside = tempDir(scope);
    const pod = mounting({ emptyDir: {} }, { subPathExpr: '$(P)' });
    await prepare(pod);
    fs.symlinkSync(outside, podDir(pod, EMPTY_DIR, 'absolute'));
    fs.symlinkSync('..', podDir(pod, EMPTY_DIR, 'up'));
    fs.symlinkSync('loop', podDir(pod, EMPTY_DIR, 'loop'));
    for (const [value, why] of [
      ['absolute/new', 'out of the volume'],
      ['up', 'out of the volume'],
      ['loop', 'loop of symlinks'],
      ['a/../..', 'without ".."'],
      [outside, 'relative'],
    ]) {
      const container = { ...pod.spec.containers[0], env: [{ name: 'P', value }] };
      await expect(configure(pod, { container })).rejects.toMatchObject({
        reason: 'CreateContainerConfigError',
        message: expect.stringContaining(why),
      });
    }
    expect(fs.readdirSync(outside)).toEqual([]);
  });

  test('nor while a directory and a symlink keep changing places', async () => {
    await using scope = testScope();
    const { prepare, podDir } = hostWith(scope);
    const outside = tempDir(scope);
    const pod = mounting({ emptyDir: {} });
    await prepare(pod);
    const cwd = podDir(pod, EMPTY_DIR);
    fs.mkdirSync(join(cwd, 'dir'));
    fs.symlinkSync(outside, join(cwd, 'link'));
    const swap = `const fs = require('fs'); console.log('swapping');
      for (;;) for (const name of ['dir', 'link']) {
        try { fs.renameSync(name, 'x'); fs.renameSync('x', name); }
        catch { try { fs.renameSync('x', 'made' + Math.random()); } catch {} }
      }`;
    const swapper = spawnOwned(scope, process.execPath, ['-e', swap], { cwd });
    await swapper.waitForOutput('swapping');
    const isolated = realEnv.disk.isolate(scope, 'pod');
    const part = { root: '/', volumePath: cwd, subPath: 'x/sub', target: podDir(pod, 'bound') };
    const outcomes = { bound: 0, refused: 0 };
    while (outcomes.bound < rounds(100) || outcomes.refused < rounds(100)) {
      outcomes[
        await bindSubPath(scope, realEnv, isolated, part).then(
          () => 'bound',
          () => 'refused',
        )
      ]++;
      expect(fs.readdirSync(outside)).toEqual([]);
    }
    await swapper.kill();
  });

  test("hostPath is checked and made under hostRoot, with the node's symlinks", async () => {
    await using scope = testScope();
    const hostRoot = tempDir(scope);
    fs.mkdirSync(join(hostRoot, 'real'));
    fs.symlinkSync('/real', join(hostRoot, 'link'));
    const { prepare, configure } = hostWith(scope, { hostRoot });
    const pod = mounting({ hostPath: { path: '/link/made', type: 'DirectoryOrCreate' } });
    await prepare(pod);
    expect(fs.readdirSync(join(hostRoot, 'real'))).toEqual(['made']);
    expect((await configure(pod)).mounts[0].hostPath).toBe('/link/made');
    await expect(
      prepare(mounting({ hostPath: { path: '/link', type: 'Socket' } })),
    ).rejects.toMatchObject({
      reason: 'FailedMount',
      message: 'volume "v": hostPath type check failed: /link is not a socket file',
    });
  });

  test('a projected volume gathers its sources, and is mounted read-only', async () => {
    await using scope = testScope();
    const { prepare, configure } = hostWith(scope);
    const sources = ['name', 'namespace'].map((path) => ({
      downwardAPI: { items: [{ path, fieldRef: { fieldPath: `metadata.${path}` } }] },
    }));
    const pod = mounting({ projected: { sources } });
    await prepare(pod);
    const { hostPath, readonly } = (await configure(pod)).mounts[0];
    expect([read(hostPath, 'name'), read(hostPath, 'namespace'), readonly]).toEqual([
      'web-node',
      'default',
      true,
    ]);
  });

  test('projected files change in one step, and only when they differ', async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    const file = (path, content) => ({ path, content, mode: 0o644 });
    const version = () => fs.readlinkSync(join(directory, '..data'));
    await projectFiles(realEnv, directory, [file('a', '1'), file('old/b', '1')]);
    const first = version();
    await projectFiles(realEnv, directory, [file('a', '1'), file('old/b', '1')]);
    expect(version()).toBe(first);
    await projectFiles(realEnv, directory, [file('a', '2'), file('c', '2')]);
    expect(fs.readdirSync(directory).sort()).toEqual([version(), '..data', 'a', 'c']);
    expect(read(directory, 'a') + read(directory, 'c')).toBe('22');
    await expect(projectFiles(realEnv, directory, [file('../out', '')])).rejects.toThrow(
      'inside the volume',
    );
  });

  test("a sweep removes what is Caulk's and unwanted, and nothing else", async () => {
    await using scope = testScope();
    const { service, prepare, restart, directory } = hostWith(scope);
    for (const uid of ['kept', 'gone']) {
      await prepare(mounting({ emptyDir: { medium: 'Memory' } }, {}, { uid }));
    }
    for (const uid of ['foreign', '0123abcd'])
      fs.mkdirSync(join(directory, 'pods', uid, 'plugins'), { recursive: true });
    fs.mkdirSync(join(directory, 'on-node'));
    const fixture = join(import.meta.dirname, 'fixtures/pod-record-v1.json');
    fs.copyFileSync(fixture, join(directory, 'on-node/0123abcd.json'));
    await migrateMarks(service);
    await sweep(scope, service, restart(), (uid) => uid === 'kept');
    expect(leftIn(directory)).toEqual(['foreign', 'kept', 'default_web-node_kept']);
    expect(mountsUnder(directory)).toHaveLength(1);
  });

  test("a mount of a kubelet's own plugin is left alone, and the sweep takes the rest once it is gone", async () => {
    await using scope = testScope();
    const { service, resources, prepare, remove, podDir, directory } = hostWith(scope);
    const pod = mounting({ emptyDir: { medium: 'Memory' } });
    await prepare(pod);
    const volume = podDir(pod, 'volumes/kubernetes.io~iscsi/pv');
    mount('-t', 'tmpfs', '-m', 'tmpfs', volume);
    fs.writeFileSync(join(volume, 'data'), 'kept');

    await remove(pod);
    expect(mountsUnder(directory)).toEqual([volume]);
    expect(read(volume, 'data')).toBe('kept');
    expect((await resources.holders()).map(({ kind }) => kind)).toEqual(['directory', 'mount']);

    execFileSync('umount', [volume]);
    await sweep(scope, service, resources, () => false);
    expect(leftIn(directory)).toEqual([]);
  });

  test("a dead container's files go, and the logs tell the next restart count", async () => {
    await using scope = testScope();
    const { service, resources, prepare, configure, directory } = hostWith(scope);
    const pod = podWith({}, {}, { uid: 'u' });
    const logs = join(directory, 'logs/default_web-node_u/main');
    await prepare(pod);
    expect(await restartCountFromLogs(service, pod, 'main')).toBe(0);
    await configure(pod, { restartCount: 1 });
    for (const name of ['1.log', '1.log.20260101-000000.gz', '10.log']) {
      fs.writeFileSync(join(logs, name), '');
    }
    const instance = { id: 'id', name: 'main', attempt: 1 };
    resources.maintain(scope, runOf(pod, [instance]));
    await expect.poll(() => leftIn(directory)).toContain('web-node_default_main-id.log');
    await resources.releaseContainer(runOf(pod), instance);
    expect([fs.readdirSync(logs), fs.readdirSync(join(directory, 'links'))]).toEqual([
      ['10.log'],
      [],
    ]);
    expect(await restartCountFromLogs(service, pod, 'main')).toBe(11);
  });

  test('a termination message from the log joins split lines and keeps the last 2 KiB', async () => {
    await using scope = testScope();
    const { directory } = hostWith(scope);
    const logPath = join(directory, '0.log');
    fs.writeFileSync(
      logPath,
      `t stdout F ${'a'.repeat(100_000)}\nt stderr P ${'b'.repeat(3000)}\nt stderr F é\n`,
    );
    const annotations = {
      'io.kubernetes.container.terminationMessagePolicy': 'FallbackToLogsOnError',
    };
    const status = ContainerStatus.fromPartial({
      exitCode: 1,
      message: 'runtime',
      logPath,
      annotations,
    });
    expect(await readTerminationMessage(realEnv.disk, podWith(), status)).toBe(
      `runtime: ${'b'.repeat(2045)}é\n`,
    );
  });
});
