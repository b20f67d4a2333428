import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { PodSandboxConfig } from '@caulk/proto/cri';
import { testScope } from '@caulk/scope/testing';
import { describeWith, hangDirectory, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, podCgroups, POLITE, startMachine, startNode } from './node.js';

const LONG = { timeout: 60_000, interval: 100 };

const withVolume = (source, mount = {}, script = POLITE) => ({
  volumes: [{ name: 'v', ...source }],
  containers: [
    container('main', script, { volumeMounts: [{ name: 'v', mountPath: '/v', ...mount }] }),
  ],
});

const WITH_DATA = withVolume({ emptyDir: {} }, {}, `echo started >> /v/data; ${POLITE}`);

async function dataOf(node, name) {
  const { uid } = (await node.view(name)).pod.metadata;
  const file = join(node.agent.rootDir, 'pods', uid, 'volumes/kubernetes.io~empty-dir/v/data');
  return fs.readFileSync(file, 'utf8');
}

describeWith(['containerd', 'nats-server'], 'what a pod holds', () => {
  test('six pods on a file server that never answers hold up nobody else', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const server = scope.child('file-server');
    const hung = tempDir(server);
    hangDirectory(server, hung);
    const above = tempDir(scope);
    fs.symlinkSync(hung, join(above, 'link'));
    const specs = [
      withVolume({ hostPath: { path: hung } }),
      withVolume({ hostPath: { path: hung, type: 'Directory' } }),
      withVolume({ hostPath: { path: `${hung}/new`, type: 'DirectoryOrCreate' } }),
      withVolume({ hostPath: { path: `${hung}/file`, type: 'FileOrCreate' } }),
      withVolume({ hostPath: { path: `${above}/link/deep`, type: 'Socket' } }),
      withVolume({ hostPath: { path: dirname(hung) } }, { subPath: hung.split('/').at(-1) }),
    ];
    const names = specs.map((spec, at) => (node.write(`hung-${at}`, spec), `hung-${at}`));
    await expect.poll(async () => (await node.views()).length).toBe(6);

    node.write('neighbour');
    await node.ready('neighbour');
    for (const name of names) {
      await expect
        .poll(async () => (await node.view(name)).waiting?.message, LONG)
        .toContain('does not answer');
    }
    node.remove('neighbour');
    node.remove('hung-0');
    await node.gone('neighbour', 'hung-0');
    expect((await fetch('http://127.0.0.1:10248/healthz')).status).toBe(200);
    await node.agent.stop();
    expect(node.agent.logs()).not.toContain('did not end within');

    await server.close();
    await node.agent.start();
    await node.ready('hung-1', 'hung-2');
    for (const name of names.slice(1)) node.remove(name);
    await node.expectClean();
  });

  test('a pod and its data outlast a lost record, and another spelling of the root directory', async () => {
    await using scope = testScope();
    const machine = await startMachine(scope);
    const real = tempDir(scope, '/run');
    const link = join(tempDir(scope), 'root');
    fs.symlinkSync(real, link);
    const manifestDir = tempDir(scope);
    const first = await startNode(scope, { machine, manifestDir, rootDir: link });
    const names = ['kept', 'lost'];
    // So that the lost run is not the last one that the node has counted.
    for (const name of [...names, 'later']) {
      first.write(name, WITH_DATA);
      await first.ready(name);
    }
    first.remove('later');
    await first.gone('later');
    const ids = await Promise.all(names.map((name) => first.containerId(name)));
    const { run } = await first.view('lost');
    await first.agent.stop();
    fs.rmSync(join(real, `caulk/pod-runner/run-${run}.json`));

    const node = await startNode(scope, { machine, manifestDir, rootDir: real });
    node.write('later', WITH_DATA);
    await node.ready(...names, 'later');
    expect(await Promise.all(names.map((name) => node.containerId(name)))).toEqual(ids);
    expect(await Promise.all(names.map((name) => dataOf(node, name)))).toEqual([
      'started\n',
      'started\n',
    ]);
    expect(await node.sandboxes()).toHaveLength(3);
    for (const name of [...names, 'later']) node.remove(name);
    await node.expectClean();
  });

  test('a sandbox that dies as it starts is made again with a back-off', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    const madeAt = [];
    const fault = node.faults.watch(
      'runPodSandbox',
      async () => {
        madeAt.push(Date.now());
        const [{ id }] = (await node.sandboxes('frail')).filter(({ state }) => state === 0);
        await node.runtime.call('stopPodSandbox', { podSandboxId: id });
      },
      'after',
    );
    node.write('frail', { hostNetwork: true });
    await expect.poll(() => madeAt.length, LONG).toBeGreaterThanOrEqual(4);
    await expect
      .poll(async () => (await node.view('frail')).waiting?.reason)
      .toBe('SandboxBackOff');
    fault.clear();
    await node.ready('frail');
    // The pauses are 0, 1, 2 and 4 s, and the last is from the start of the fourth sandbox.
    expect(Date.now() - madeAt[0]).toBeGreaterThan(6_000);
    node.remove('frail');
    await node.expectClean();
  });

  test('`caulk leaks` names a sandbox, mount, cgroup and directory that no pod explains', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    node.write('model', { hostNetwork: true });
    await node.ready('model');
    const [{ labels }] = await node.sandboxes();
    const uid = 'a'.repeat(32);
    const directory = join(node.agent.rootDir, 'pods', uid);
    const mount = join(directory, 'volumes/kubernetes.io~csi/pv/mount');
    execFileSync('mount', ['-t', 'tmpfs', '-m', 'tmpfs', mount]);
    const cgroup = join(dirname(podCgroups()[0]), `pod${uid}`);
    fs.mkdirSync(cgroup);
    // The agent would remove the sandbox before it had lasted long enough to be named.
    const refusal = node.faults.fail('removePodSandbox', 'before', { times: Infinity });
    const config = PodSandboxConfig.fromPartial({
      metadata: { name: 'orphan', namespace: 'default', uid: 'b' },
      labels: { ...labels, 'io.kubernetes.pod.uid': 'b', 'io.caulk.run': '99' },
      linux: { securityContext: { namespaceOptions: { network: 2 } } },
    });
    const { podSandboxId } = await node.runtime.call('runPodSandbox', {
      config,
      runtimeHandler: '',
    });
    await expect.poll(() => refusal.hits, LONG).toBeGreaterThan(5);

    const { code, stdout } = await node.agent.caulk('leaks', '-o', 'json');
    expect([code, JSON.parse(stdout).leaks.map(({ kind, message }) => [kind, message])]).toEqual([
      1,
      [
        ['orphaned-sandbox', expect.stringContaining(podSandboxId)],
        ['orphaned-directory', expect.stringContaining(directory)],
        ['orphaned-cgroup', expect.stringContaining(`/kubepods/besteffort/pod${uid}`)],
        ['orphaned-mount', expect.stringContaining(mount)],
      ],
    ]);
    refusal.clear();
    execFileSync('umount', [mount]);
    fs.rmSync(directory, { recursive: true });
    fs.rmdirSync(cgroup);
    node.remove('model');
    await node.expectClean();
  });
});
