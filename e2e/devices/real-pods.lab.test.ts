import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from '@caulk/grpc';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { PodResourcesListerClient } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import {
  describeWith,
  labKubeletConfig,
  startAgent,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, podWith, written } from './pods.js';

const GPU = 'example.com/gpu';
const SLOW = { timeout: 60_000, interval: 100 };

async function startLab(scope) {
  const containerd = await startContainerd(scope);
  const out = tempDir(scope);
  const agent = await startAgent(scope, { containerd, kubeletConfig: labKubeletConfig() });
  const plugin = (options) =>
    startDevicePlugin(scope, {
      resourceName: GPU,
      devices: ['g0'],
      rootDir: agent.rootDir,
      allocate: (ids) => ({ envs: { DEVICES: ids.join() } }),
      ...options,
    });
  const status = async () => (await agent.caulk('status')).stdout;
  return { containerd, out, agent, plugin, status };
}

describeWith(['containerd'], 'pods with devices', () => {
  test(
    'get their variables, mounts, device nodes and annotations, after PreStartContainer',
    { timeout: 180_000 },
    async () => {
      await using scope = testScope();
      const { containerd, out, agent, plugin } = await startLab(scope);
      const driver = tempDir(scope);
      const preStarts = [];
      await plugin({
        route: 'watcher',
        devices: ['g0', 'g1'],
        allocate: (ids) => ({
          envs: { DEVICES: ids.join(), OWN: 'plugin' },
          mounts: [{ hostPath: driver, containerPath: '/driver', readOnly: true }],
          deviceNodes: [{ hostPath: '/dev/zero', containerPath: '/dev/gpu' }],
          annotations: { 'example.com/note': 'hello' },
        }),
        preStart(ids) {
          if (preStarts.push(ids) === 1) throw new Error('still resetting');
          writeFileSync(join(driver, 'state'), `reset-${preStarts.length}`);
        },
      });
      const facts =
        '$DEVICES $OWN $(cat /driver/state) $(stat -c %t:%T /dev/gpu) $(touch /driver/x || echo read-only)';
      const pod = podWith('a', { [GPU]: 1 }, out, `echo ${facts} > /out/a`, {
        initContainers: [container('setup', { [GPU]: 1 }, 'echo $DEVICES > /out/setup')],
      });
      pod.spec.containers[0].env = [{ name: 'OWN', value: 'pod' }];
      agent.writeManifest('a', pod);
      await expect.poll(() => written(out, 'a'), SLOW).toBe('g0 pod reset-3 1:5 read-only');
      expect(written(out, 'setup')).toBe('g0');

      // containerd keeps CRI's container config, base64-encoded, among a container's extensions.
      const ids = (await containerd.ctr('containers', 'ls', '-q')).split('\n').filter(Boolean);
      const infos = await Promise.all(
        ids.map(async (id) => JSON.parse(await containerd.ctr('containers', 'info', id))),
      );
      const main = infos.find(({ Labels }) => Labels['io.kubernetes.container.name'] === 'main');
      const stored = Buffer.from(
        main.Extensions['io.cri-containerd.container.metadata'].value,
        'base64',
      );
      expect(JSON.parse(stored).Metadata.Config.annotations).toMatchObject({
        'example.com/note': 'hello',
      });

      const api = connect(
        scope,
        PodResourcesListerClient,
        join(agent.rootDir, 'pod-resources/kubelet.sock'),
      );
      expect((await api.call('list', {})).podResources).toMatchObject([
        {
          name: 'a-node',
          containers: [{ name: 'main', devices: [{ resourceName: GPU, deviceIds: ['g0'] }] }],
        },
      ]);
      expect((await agent.caulk('devices')).stdout).toMatch(
        /g0 +Healthy +- +default\/a-node +setup,main/,
      );
      expect((await agent.caulk('leaks')).code).toBe(0);
    },
  );

  test(
    'wait for a late plugin and for a holder that is still stopping, even with the checkpoint damaged',
    { timeout: 180_000 },
    async () => {
      await using scope = testScope();
      const { out, agent, plugin, status } = await startLab(scope);
      const linger =
        'trap "echo > /out/stopping; until [ -e /out/go ]; do sleep 0.1; done; echo > /out/stopped; exit" TERM';
      const script = `${linger}; echo $DEVICES >> /out/a; sleep 3600 & wait`;
      agent.writeManifest(
        'a',
        podWith('a', { [GPU]: 1 }, out, script, { terminationGracePeriodSeconds: 120 }),
      );
      await expect.poll(status, SLOW).toContain(`no device plugin serves ${GPU}`);
      await plugin();
      await expect.poll(() => written(out, 'a'), SLOW).toBe('g0');
      // The runtime kills a container whose StartContainer call is cut.
      await expect.poll(status, SLOW).toMatch(/a-node +Running/);

      await agent.kill();
      writeFileSync(join(agent.rootDir, 'device-plugins/kubelet_internal_checkpoint'), 'damaged');
      agent.writeManifest(
        'b',
        podWith('b', { [GPU]: 1 }, out, 'echo $DEVICES $(ls /out/stopped) > /out/b'),
      );
      await agent.start();
      const taken = 'Requested: 1, Available: 0';
      await expect.poll(status, SLOW).toContain(taken);
      agent.removeManifest('a');
      await expect.poll(() => written(out, 'stopping'), SLOW).toBe('');
      expect(await status()).toContain(taken);
      writeFileSync(join(out, 'go'), '');
      await expect.poll(() => written(out, 'b'), SLOW).toBe('g0 /out/stopped');
      expect(written(out, 'a')).toBe('g0');
    },
  );

  test(
    'do not start without a CDI device that the runtime cannot add',
    { timeout: 180_000 },
    async () => {
      await using scope = testScope();
      const { containerd, out, agent, plugin } = await startLab(scope);
      await plugin({ allocate: () => ({ cdiDevices: ['example.com/gpu=g0'] }) });
      agent.writeManifest('a', podWith('a', { [GPU]: 1 }, out));
      // A runtime that has CDI names the device too, as it finds no specification for it.
      await expect
        .poll(async () => (await agent.kubectl('get', 'pod', 'a-node', '-o', 'json')).stdout, SLOW)
        .toContain('example.com/gpu=g0');
      expect(await containerd.ctr('containers', 'ls')).not.toContain('busybox');
      expect(written(out, 'a')).toBeUndefined();
    },
  );
});
