import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from '@caulk/grpc';
import { PodResourcesListerClient } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import { formatCpuList, parseCpuList } from '@caulk/service';
import { describeWith, labKubeletConfig, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, POLITE, startNode } from './node.js';

const PATIENT = { timeout: 60_000, interval: 200 };
const CPUS = parseCpuList(readFileSync('/sys/devices/system/cpu/online', 'utf8'));
/** So that one CPU can be had, whatever the machine has. */
const [ALL, RESERVED, LAST] = [CPUS, CPUS.slice(0, -1), CPUS.slice(-1)].map(formatCpuList);
const PINNING = {
  cgroupsPerQOS: true,
  cpuManagerPolicy: 'static',
  reservedSystemCPUs: RESERVED,
  memoryManagerPolicy: 'Static',
  systemReserved: { memory: '100Mi' },
  reservedMemory: [{ numaNode: 0, limits: { memory: '200Mi' } }],
  topologyManagerPolicy: 'single-numa-node',
};
const guaranteed = (cpu) => ({ resources: { limits: { cpu, memory: '64Mi' } } });

function helpers(node) {
  return {
    /** By the kernel's word. */
    cpusOf: async (name) => {
      const cmd = ['grep', 'Cpus_allowed_list', '/proc/1/status'];
      const { stdout } = await node.runtime.call('execSync', {
        containerId: await node.containerId(name),
        cmd,
        timeout: 30n,
      });
      return Buffer.from(stdout).toString().trim().split('\t')[1];
    },
    stateOf: (kind) =>
      JSON.parse(readFileSync(join(node.agent.rootDir, `${kind}_manager_state`), 'utf8')),
  };
}

describeWith(['containerd', 'nats-server', 'kubelet'], 'pinned CPUs and memory', () => {
  test('a container has its CPU to itself, and the pool widens when its run or its init ends', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { kubeletConfig: labKubeletConfig(PINNING) });
    const { cpusOf, stateOf } = helpers(node);
    node.write('shared');
    await node.ready('shared');
    expect(await cpusOf('shared')).toBe(ALL);

    node.write('pinned', { containers: [container('main', POLITE, guaranteed('1'))] });
    await node.ready('pinned');
    expect(await cpusOf('pinned')).toBe(LAST);
    await expect.poll(() => cpusOf('shared'), PATIENT).toBe(RESERVED);
    const { status } = await node.runtime.call('containerStatus', {
      containerId: await node.containerId('pinned'),
      verbose: false,
    });
    expect(status.resources.linux).toMatchObject({ cpuQuota: -1n, cpusetMems: '0' });
    node.remove('pinned');
    await expect.poll(() => cpusOf('shared'), PATIENT).toBe(ALL);

    node.write('init', {
      initContainers: [
        container('setup', 'until [ -e /shared/go ]; do sleep 0.1; done', guaranteed('1')),
      ],
      containers: [container('main', POLITE, guaranteed('100m'))],
    });
    await expect.poll(() => cpusOf('shared'), PATIENT).toBe(RESERVED);
    writeFileSync(join(node.shared, 'go'), '');
    await node.ready('init');
    await expect
      .poll(() => Promise.all(['shared', 'init'].map(cpusOf)), PATIENT)
      .toEqual([ALL, ALL]);

    for (const name of ['shared', 'init']) node.remove(name);
    await node.expectClean();
    await expect
      .poll(() => [stateOf('cpu').entries, stateOf('memory').entries])
      .toEqual([undefined, undefined]);
  });

  test('state files that no longer fit are rebuilt around the running pods, and a kubelet starts from them', async () => {
    await using scope = testScope();
    const node = await startNode(scope, {
      kubeletConfig: labKubeletConfig(PINNING),
      rootDir: '/var/lib/kubelet',
    });
    const { cpusOf, stateOf } = helpers(node);
    const { agent } = node;
    node.write('pinned', { containers: [container('main', POLITE, guaranteed('1'))] });
    await node.ready('pinned');
    const id = await node.containerId('pinned');
    const before = ['cpu', 'memory'].map(stateOf);
    const { uid } = (await node.view('pinned')).pod.metadata;
    expect(before[0]).toMatchObject({
      defaultCpuSet: RESERVED,
      entries: { [uid]: { main: LAST } },
    });

    await agent.kill();
    writeFileSync(
      join(agent.rootDir, 'cpu_manager_state'),
      JSON.stringify({ ...before[0], entries: { [uid]: { main: '4000' } } }),
    );
    writeFileSync(join(agent.rootDir, 'memory_manager_state'), '{"policyName":"Sta');
    await agent.start();

    await expect.poll(() => ['cpu', 'memory'].map(stateOf), PATIENT).toEqual(before);
    expect(agent.logs()).toMatch(/memory_manager_state is damaged[^]*no longer fit the machine/);
    expect([await node.containerId('pinned'), await cpusOf('pinned')]).toEqual([id, LAST]);

    const ask = async (method) => {
      await using api = connect(
        scope,
        PodResourcesListerClient,
        join(agent.rootDir, 'pod-resources/kubelet.sock'),
      );
      return await api.call(method, {});
    };
    const memory = [
      { memoryType: 'memory', size: 64n * 2n ** 20n, topology: { nodes: [{ ID: 0n }] } },
    ];
    expect(await ask('list')).toMatchObject({
      podResources: [{ containers: [{ cpuIds: [BigInt(LAST)], memory }] }],
    });
    const allocatable = async () => {
      const { cpuIds, memory: blocks } = await ask('getAllocatableResources');
      return {
        cpuIds,
        blocks: blocks.toSorted((a, b) => a.memoryType.localeCompare(b.memoryType)),
      };
    };
    const ours = await allocatable();

    await agent.stop();
    {
      await using turn = scope.child('kubelet');
      const kubelet = await startKubelet(turn, {
        containerd: node.containerd,
        config: PINNING,
        args: ['--v=4'],
      });
      expect(
        kubelet.output().match(/State checkpoint: restored state from checkpoint/g),
      ).toHaveLength(2);
      await expect.poll(allocatable, PATIENT).toEqual(ours);
    }
    await agent.start();
    node.remove('pinned');
    await node.expectClean();
  });
});
