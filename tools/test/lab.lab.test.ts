import { existsSync, mkdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { networkInterfaces } from 'node:os';
import { dirname } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { ContainerConfig, ContainerState, PodSandboxConfig } from '@caulk/proto/cri';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import * as lab from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { sandboxed } from '../src/sandbox/command.js';

const { describeWith, runOk, tempDir } = lab;

function greetingAt(scope, host, port) {
  return new Promise((resolve) => {
    const socket = ownSocket(scope, connect(port, host));
    socket.once('data', (data) => resolve(String(data))).once('close', () => resolve(''));
  });
}

const criOf = (scope, { endpoint }) =>
  new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });

describeWith(['namespaces'], 'the sandbox', () => {
  test('holds this file, with a node address', () => {
    expect(readFileSync('/proc/1/cmdline', 'utf8')).toContain('sandbox/init');
    expect(networkInterfaces().node0).toContainEqual(
      expect.objectContaining({ address: lab.NODE_IP }),
    );
  });

  test('shares no namespace or state with its parent, and keeps the exit code', async () => {
    await using scope = testScope();
    const links = ['net', 'mnt', 'pid', 'cgroup', 'uts'].map((kind) => `/proc/self/ns/${kind}`);
    const files = ['/run/x', '/var/log/x', '/var/lib/kubelet/x', '/var/lib/cni/x'];
    const script = `touch ${files.join(' ')} && readlink ${links.join(' ')} && exit 7`;
    const { code, stdout } = await lab.run(scope, ...sandboxed(['sh', '-c', script]));
    expect(code).toBe(7);
    expect(stdout.trim().split('\n')).toHaveLength(links.length);
    for (const link of links) expect(stdout).not.toContain(readlinkSync(link));
    expect(files.filter((file) => existsSync(file))).toEqual([]);
  });

  test('passes Ctrl-C on, and removes its cgroups', async () => {
    await using scope = testScope();
    const script = 'trap "exit 5" INT; sleep 600 & echo ready; wait';
    const inner = lab.spawnOwned(scope, ...sandboxed(['sh', '-c', script]));
    const cgroups = () => runOk(scope, 'find', ['/sys/fs/cgroup', '-name', 'caulk-sandbox-*']);
    await inner.waitForOutput('ready');
    expect(await cgroups()).not.toBe('');
    expect(await inner.stop('SIGINT')).toMatchObject({ code: 5 });
    expect(await cgroups()).toBe('');
  });

  test('reaps orphans', async () => {
    await using scope = testScope();
    const orphan = await runOk(scope, 'sh', ['-c', 'sleep 0.1 >/dev/null 2>&1 & echo $!']);
    await expect.poll(() => existsSync(`/proc/${orphan.trim()}`)).toBe(false);
  });

  test('a temporary directory is not deleted through a mount', async () => {
    await using scope = testScope();
    const kept = tempDir(scope);
    writeFileSync(`${kept}/file`, '');
    const inner = scope.child('inner');
    const mountPoint = `${tempDir(inner)}/a mount`;
    mkdirSync(mountPoint);
    await runOk(scope, 'mount', ['--bind', kept, mountPoint]);
    await inner.close();
    expect([existsSync(mountPoint), existsSync(`${kept}/file`)]).toEqual([false, true]);
  });
});

describeWith(['containerd', 'iptables'], 'containerd', () => {
  test.each(['running', 'killed'])('runs a pod, and leaves nothing when %s', async (state) => {
    await using scope = testScope();
    const owner = scope.child('owner');
    const containerd = await lab.startContainerd(owner);
    const runtime = criOf(owner, containerd);
    const hostPort = await lab.freePort();
    const sandboxConfig = PodSandboxConfig.fromPartial({
      metadata: { name: 'web', namespace: 'default', uid: 'u1' },
      portMappings: [{ containerPort: 80, hostPort }],
      linux: {},
    });
    const { podSandboxId } = await runtime.call('runPodSandbox', {
      config: sandboxConfig,
      runtimeHandler: lab.EXTRA_RUNTIME_HANDLER,
    });
    const config = ContainerConfig.fromPartial({
      metadata: { name: 'main', attempt: 3 },
      image: { image: lab.BUSYBOX_IMAGE },
      command: ['sh', '-c', 'while :; do echo $WORD $(id -u) | nc -l -p 80; done'],
      envs: [{ key: 'WORD', value: 'hello' }],
      linux: { resources: { memoryLimitInBytes: 1n << 26n, cpuShares: 2n } },
    });
    const request = { podSandboxId, config, sandboxConfig };
    const { containerId } = await runtime.call('createContainer', request);
    await runtime.call('startContainer', { containerId });

    const { status } = await runtime.call('containerStatus', { containerId, verbose: false });
    expect(status).toMatchObject({
      state: ContainerState.CONTAINER_RUNNING,
      metadata: config.metadata,
    });
    expect(Math.abs(Number(status.startedAt / 1_000_000n) - Date.now())).toBeLessThan(60_000);
    await expect.poll(() => greetingAt(owner, lab.NODE_IP, hostPort)).toBe('hello 0\n');

    const processes = lab.shimProcesses(containerd.socket);
    expect(processes.length).toBeGreaterThanOrEqual(3);
    if (state === 'killed') await containerd.kill();
    await owner.close();
    await expect.poll(() => processes.filter((pid) => existsSync(`/proc/${pid}`))).toEqual([]);
    expect(lab.mountsUnder(dirname(containerd.socket))).toEqual([]);
  });
});

describeWith(['containerd', 'kubelet'], 'the kubelet', () => {
  test('runs a static pod', async () => {
    await using scope = testScope();
    const containerd = await lab.startContainerd(scope);
    const kubelet = await lab.startKubelet(scope, { containerd });
    const containers = [{ name: 'main', image: lab.BUSYBOX_IMAGE, command: ['sleep', '600'] }];
    const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'a' }, spec: { containers } };
    kubelet.writeManifest('a', pod);
    const runtime = criOf(scope, containerd);
    await expect
      .poll(async () => (await runtime.call('listContainers', {})).containers, { timeout: 40_000 })
      .toMatchObject([{ state: ContainerState.CONTAINER_RUNNING }]);
  });
});
