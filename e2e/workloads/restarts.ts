import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspectionOf, podsSnapshot } from '@caulk/contracts';
import { walkCensus } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { clusterKubeletConfig } from '@caulk/tools/cluster';
import { runOk, startKubelet, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, containerIdOf, eventually, POLITE, PODS } from '../cluster/support.js';
import { CONFIG_MAPS, mountsOf, SECRETS, TOKEN_FILE } from './lab.js';

export function restartTests(lab) {
  /** A pod with a ConfigMap and a Secret of its own name. The Secret is optional. */
  const runWithFiles = async (name) => {
    await lab.addConfigMap(name, { value: 'old' });
    await lab.addSecret(name, { value: 'old' });
    const volumes = [
      { name: 'config', configMap: { name } },
      { name: 'secret', secret: { secretName: name, optional: true } },
    ];
    const volumeMounts = [
      ...mountsOf(volumes),
      { name: 'config', mountPath: '/pinned', subPath: 'value' },
    ];
    return lab.runPod(name, { volumes, containers: [container(POLITE, { volumeMounts })] });
  };
  const change = async (name) => {
    await lab.patch(`${CONFIG_MAPS}/${name}`, { data: { value: 'new' } });
    await lab.patch(`${SECRETS}/${name}`, { stringData: { value: 'new' } });
  };
  const valuesIn = (pod) => lab.sh(pod, 'cat /config/value /secret/value');
  const tokenIn = (pod) => lab.sh(pod, `cat ${TOKEN_FILE}`);
  const viewOf = async (name) =>
    (await lab.bus.fetch(podsSnapshot)).pods.find(({ pod }) => pod.metadata.name === name);
  /** By its process: a StopPodSandbox of the test's own could collide with pod-killer's. */
  const killSandbox = async (name) => {
    const podSandboxId = (await viewOf(name)).sandboxId;
    const { info } = await lab.runtime.call('podSandboxStatus', { podSandboxId, verbose: true });
    const { pid } = JSON.parse(info.info);
    expect(pid).toBeGreaterThan(1);
    process.kill(pid, 'SIGKILL');
  };

  const refreshers = async () => {
    const { census } = await lab.bus.request(inspectionOf('pod-runner'), null);
    return [...walkCensus(census)]
      .filter(([path, { kind }]) => kind === 'volume-refresh' && path.includes('steady'))
      .map(([, scope]) => scope);
  };

  /** Its files follow their objects, and its token is one of this agent's, with no restart. */
  const expectTakenOver = async (pod, oldToken) => {
    const { name } = pod.metadata;
    await eventually(() => valuesIn(pod)).toBe('newnew');
    await eventually(() => tokenIn(pod)).not.toBe(oldToken);
    expect((await lab.askNode('/pods', { token: await tokenIn(pod) })).status).toBe(403);
    expect(containerIdOf((await viewOf(name)).pod)).toBe(containerIdOf(pod));
  };

  test('with the API server down a pod keeps its files, through a new sandbox and a new agent', async () => {
    const first = await runWithFiles('steady');
    const token = await tokenIn(first);
    lab.proxy.setFault('down');
    let second;
    try {
      await change('steady');
      await killSandbox('steady');
      await eventually(
        async () => (second = (await viewOf('steady')).pod).status.containerStatuses[0],
      ).toMatchObject({ restartCount: 1, ready: true });
      expect(await valuesIn(second)).toBe('oldold');

      await lab.agent.stop();
      await lab.agent.start();
      // Its one timer is the wait after a first try.
      await eventually(refreshers).toMatchObject([{ holds: { timer: 1 } }]);
      expect(await valuesIn(second)).toBe('oldold');
      expect(await tokenIn(second)).toBe(token);
    } finally {
      lab.proxy.setFault('none');
    }
    await expectTakenOver(second, token);

    // A subPath changes only with its container.
    expect(await lab.sh(second, 'cat /pinned')).toBe('old');
    await killSandbox('steady');
    let third;
    await eventually(
      async () => (third = (await viewOf('steady')).pod).status.containerStatuses[0],
    ).toMatchObject({ restartCount: 2, ready: true });
    expect(await lab.sh(third, 'cat /pinned')).toBe('new');
    await lab.remove(`${PODS}/steady`);
  });

  test("a stopped kubelet's pod has its files kept current, and removed at its end", async () => {
    await using scope = testScope();
    const { agent, containerd, plane } = lab;
    agent.removeManifest('talker');
    await eventually(async () => (await lab.bus.fetch(podsSnapshot)).pods).toEqual([]);
    await agent.stop();
    const kubelet = await startKubelet(scope, {
      containerd,
      rootDir: agent.rootDir,
      config: clusterKubeletConfig(plane, { cgroupsPerQOS: true }),
      args: [`--kubeconfig=${await plane.nodeKubeconfig(lab.name)}`],
    });
    const pod = await runWithFiles('inherited');
    const token = await tokenIn(pod);
    await kubelet.stop();
    // As a volume of a kind that only the kubelet mounts.
    const directory = join(agent.rootDir, 'pods', pod.metadata.uid);
    const [data, mounted] = [tempDir(scope), join(directory, 'volumes/kubernetes.io~iscsi/pv')];
    writeFileSync(join(data, 'precious'), '');
    mkdirSync(mounted, { recursive: true });
    await runOk(scope, 'mount', ['--bind', data, mounted]);
    const cgroups = () =>
      ['', 'memory']
        .map((tree) => join('/sys/fs/cgroup', tree, `kubepods/besteffort/pod${pod.metadata.uid}`))
        .filter((path) => existsSync(path));
    expect(cgroups()).toHaveLength(1);
    await change('inherited');
    await agent.start();
    await expectTakenOver(pod, token);
    await lab.remove(`${PODS}/inherited`);
    await lab.gone('inherited');
    await eventually(() => readdirSync(join(directory, 'volumes'))).toEqual([
      'kubernetes.io~iscsi',
    ]);
    await eventually(cgroups).toEqual([]);
    expect(readdirSync(mounted)).toEqual(['precious']);
    await runOk(scope, 'umount', [mounted]);
  });
}
