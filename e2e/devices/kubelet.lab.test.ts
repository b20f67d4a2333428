import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from '@caulk/grpc';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { PodResourcesListerClient } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startContainerd, startKubelet, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { app, GPU, startNode } from '../../apps/device-manager/test/support/node.js';
import { podWith, written } from './pods.js';

const NIC = 'example.com/nic';
const ROOT = '/var/lib/kubelet';
const SLOW = { timeout: 90_000, interval: 200 };

describeWith(['containerd', 'kubelet'], 'the real kubelet', () => {
  test(
    "and Caulk read each other's checkpoints, and answer PodResources alike",
    { timeout: 300_000 },
    async () => {
      await using scope = testScope();
      const containerd = await startContainerd(scope);
      const out = tempDir(scope);
      const kubelet = await startKubelet(scope, { containerd });
      // Chosen to catch an error in the order of NUMA nodes, in escaping or in an empty response.
      const devices = [{ id: 'g0', numaNodes: [10, 2] }, 'g<1>é', 'g2'];
      let allocations = 0;
      const plugins = [
        await startDevicePlugin(scope, {
          resourceName: GPU,
          devices,
          prefer: ({ available }) =>
            available.toSorted((a, b) => (a === 'g2') - (b === 'g2')).slice(0, 2),
          allocate: (ids) => (
            allocations++,
            { envs: { DEVICES: ids.toSorted().join() }, annotations: { note: 'é' } }
          ),
        }),
        await startDevicePlugin(scope, { resourceName: NIC, devices: ['n0'], route: 'watcher' }),
      ];
      const ask = async (method) => {
        await using api = connect(
          scope,
          PodResourcesListerClient,
          join(ROOT, 'pod-resources/kubelet.sock'),
        );
        return await api.call(method, {});
      };
      const flat = (entries) =>
        entries.map((d) => `${d.resourceName} ${d.deviceIds} ${d.topology?.nodes[0]?.ID}`).sort();
      const allocatable = async () => flat((await ask('getAllocatableResources')).devices);
      const held = async () =>
        flat((await ask('list')).podResources.flatMap((pod) => pod.containers[0].devices));
      await expect.poll(allocatable, SLOW).toHaveLength(5);
      kubelet.writeManifest('a', podWith('a', { [GPU]: 2, [NIC]: 1 }, out));
      await expect.poll(() => written(out, 'a'), SLOW).toBe('g0,g<1>é');
      const kubeletSays = [await allocatable(), await held()];
      await kubelet.stop();

      // Caulk reads what the kubelet wrote: the same devices and response, with no new Allocate.
      const node = await startNode(scope, { rootDir: ROOT }, { running: false });
      const theirs = readFileSync(node.checkpoint, 'utf8');
      const adopted = node.pod(
        [app({ [GPU]: 2, [NIC]: 1 })],
        JSON.parse(theirs).Data.PodDeviceEntries[0].PodUID,
      );
      await node.start();
      await plugins[1].close();
      const nic = await node.plugin({ resourceName: NIC, devices: ['n0'] });
      await expect.poll(() => node.resource()).toMatchObject({ allocatable: 3, free: 1 });
      expect(readdirSync(node.directory).filter((name) => name.includes('corrupt'))).toEqual([]);
      expect((await adopted.allocate()).containers[0]).toMatchObject({
        envs: [{ name: 'DEVICES', value: 'g0,g<1>é' }],
        annotations: { note: 'é' },
      });
      expect(allocations).toBe(1);
      expect([await allocatable(), await held()]).toEqual(kubeletSays);

      // Caulk writes one from nothing, with a response that the kubelet has never seen.
      await plugins[0].close();
      await nic.close();
      await node.restart(() => rmSync(node.checkpoint));
      const allocate = () => (allocations++, { envs: { DEVICES: 'from Caulk' } });
      await node.plugin({ devices, allocate });
      await node.plugin({ resourceName: NIC, devices: ['n0'], allocate: undefined });
      await adopted.allocate();
      await node.stop();
      expect(readFileSync(node.checkpoint, 'utf8')).toContain(
        '"DeviceIDs":{"2":["g0"],"10":["g0"],"-1":["g<1>é"]}',
      );

      await kubelet.start();
      await expect.poll(allocatable, SLOW).toEqual(kubeletSays[0]);
      await expect.poll(held, SLOW).toEqual(kubeletSays[1]);
      for (const task of (await containerd.ctr('tasks', 'ls', '-q')).split('\n').filter(Boolean)) {
        const info = await containerd.ctr('containers', 'info', task);
        if (info.includes('"io.kubernetes.container.name": "main"'))
          await containerd.ctr('tasks', 'kill', '-s', 'KILL', task);
      }
      await expect.poll(() => written(out, 'a'), SLOW).toBe('from Caulk');
      expect(allocations).toBe(2);
      expect(kubelet.output()).not.toMatch(/checkpoint is corrupt|failing to read checkpoint/);
    },
  );
});
