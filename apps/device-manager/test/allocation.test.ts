import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describe, expect, test } from 'vitest';
import { decodeCheckpoint } from '../src/checkpoint-format.js';
import { faultyPlugin } from './support/faulty-plugin.js';
import { app, GPU, hang, ids, idsOf, startNode } from './support/node.js';

const NIC = 'example.com/nic';
const stored = (node) => decodeCheckpoint(readFileSync(node.checkpoint, 'utf8'));

test('a pod gets its devices once, waits for taken ones, and frees them when it has stopped', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  const calls = [];
  await node.plugin({ allocate: (given) => (calls.push(given), { envs: { A: given.join() } }) });
  await using _leaks = await node.checkLeaks();
  const first = node.pod([app({ [GPU]: 3, [NIC]: 0 })]);
  const [reply, repeat] = await Promise.all([first.allocate(), first.allocate()]);
  expect(reply.containers[0].envs).toEqual([{ name: 'A', value: 'd0,d1,d2' }]);
  expect([repeat, await first.allocate()]).toEqual([reply, reply]);
  expect(calls).toHaveLength(1);
  expect(stored(node).entries).toMatchObject([
    { podUid: 'uid-1', container: 'main', resource: GPU },
  ]);

  const second = node.pod([app({ [GPU]: 2 })]);
  expect(await second.allocate()).toEqual({
    outcome: 'waiting',
    reason: 'DevicesUnavailable',
    message: `requested number of devices unavailable for ${GPU}. Requested: 2, Available: 1`,
  });
  first.finish();
  await expect.poll(() => node.resource()).toMatchObject({ free: 4 });
  expect(idsOf(await second.allocate())).toEqual(['d0', 'd1']);
  expect(await first.allocate()).toEqual({ outcome: 'failed', message: 'run 1 has finished' });
  expect(await node.metrics()).toContain(
    `kubelet_device_plugin_alloc_duration_seconds_count{resource_name="${GPU}"} 2`,
  );
});

test('init containers hand their devices on, and sidecars do not', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  await node.plugin();
  const reply = await node
    .pod([
      app({ [GPU]: 2 }, 'a', 'init'),
      app({ [GPU]: 1 }, 'b', 'sidecar'),
      app({ [GPU]: 2 }, 'c'),
      app({ [GPU]: 1 }, 'd'),
    ])
    .allocate();
  expect([0, 1, 2, 3].map((index) => idsOf(reply, index))).toEqual([
    ['d0', 'd1'],
    ['d0'],
    ['d1', 'd2'],
    ['d3'],
  ]);
});

test('the plugin chooses among all free devices, also for pods that ask at once', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  const asked = [];
  await node.plugin({
    devices: ids(6),
    prefer: (preference) => (
      asked.push(preference),
      ['stranger', ...preference.available.toReversed()]
    ),
  });
  const replies = await Promise.all([1, 2].map(() => node.pod([app({ [GPU]: 1 })]).allocate()));
  expect(replies.flatMap((reply) => idsOf(reply)).sort()).toEqual(['d4', 'd5']);
  const reply = await node.pod([app({ [GPU]: 1 }, 'a', 'init'), app({ [GPU]: 2 })]).allocate();
  expect(idsOf(reply, 1)).toEqual(['d3', 'd2']);
  expect(asked[0]).toEqual({ available: ids(6), mustInclude: [], size: 1 });
  expect(asked.at(-1)).toEqual({
    available: ['d3', 'd0', 'd1', 'd2'],
    mustInclude: ['d3'],
    size: 2,
  });
});

test('a topology policy keeps the resources of a container on one NUMA node', async () => {
  await using scope = testScope();
  const node = await startNode(scope, { topologyManagerPolicy: 'single-numa-node' });
  const on = (...nodes) =>
    nodes.map((numaNode, index) => ({ id: `d${index}`, numaNodes: [numaNode] }));
  await node.plugin({ devices: on(0, 1, 0, 1) });
  await node.plugin({ resourceName: NIC, devices: on(1) });
  expect(idsOf(await node.pod([app({ [GPU]: 1, [NIC]: 1 })]).allocate())).toEqual(['d1', 'd0']);
  expect(await node.pod([app({ [GPU]: 3 })]).allocate()).toMatchObject({
    outcome: 'waiting',
    reason: 'TopologyAffinityError',
  });
  expect(idsOf(await node.pod([app({ [GPU]: 2 })]).allocate())).toEqual(['d0', 'd2']);
});

test('PreStartContainer runs before each creation, and its failure keeps the devices', async () => {
  await using scope = testScope();
  const node = await startNode(scope, { preStartTimeoutMs: 1_000 });
  const calls = [];
  const plugin = await node.plugin({
    preStart: (given, call) => (calls.push(given) === 1 ? hang(call) : undefined),
  });
  const pod = node.pod([app({ [GPU]: 2 })]);
  await pod.allocate();
  await expect(pod.preStart()).rejects.toThrow(`${GPU}: PreStartContainer: no answer in 1000 ms`);
  expect(await pod.preStart()).toEqual({ outcome: 'ready' });
  expect(calls).toEqual([ids(2), ids(2)]);
  await plugin.close();
  expect(await pod.preStart()).toMatchObject({ outcome: 'waiting' });
});

describe('where the kubelet blocks, strands or doubles', () => {
  test.for([
    ['allocate', 'Allocate'],
    ['prefer', 'GetPreferredAllocation'],
  ])('a hung %s has a deadline, and delays no other pod', async ([hook, call]) => {
    await using scope = testScope();
    const node = await startNode(scope, {
      allocateTimeoutMs: 4_000,
      preferredAllocationTimeoutMs: 4_000,
    });
    let calls = 0;
    const plugin = await node.plugin({
      [hook]: (_given, own) => (++calls === 1 ? hang(own) : undefined),
    });
    await node.plugin({ resourceName: NIC });
    let settled = false;
    const hung = node
      .pod([app({ [GPU]: 2 })])
      .allocate()
      .finally(() => (settled = true));
    await expect.poll(() => calls).toBe(1);
    const others = await Promise.all(
      [NIC, GPU].map((name) => node.pod([app({ [name]: 2 })]).allocate()),
    );
    expect([...others.map(({ outcome }) => outcome), settled]).toEqual([
      'allocated',
      'allocated',
      false,
    ]);
    expect(await node.pod([app({ [GPU]: 1 })]).allocate()).toMatchObject({ outcome: 'waiting' });
    expect(await hung).toEqual({
      outcome: 'failed',
      message: `${GPU}: ${call}: no answer in 4000 ms`,
    });
    expect(await node.resource()).toMatchObject({ free: 2 });
    expect((await node.pluginAt(plugin.socket)).lastError).toBe(`${call}: no answer in 4000 ms`);
  });

  test.for(['allocate', 'prefer'])('a failed %s rolls the whole pod back', async (hook) => {
    await using scope = testScope();
    const node = await startNode(scope);
    await node.plugin();
    await node.plugin({ resourceName: NIC, [hook]: () => Promise.reject(new Error('link down')) });
    const reply = await node
      .pod([app({ [GPU]: 2 }, 'a'), app({ [GPU]: 1, [NIC]: 1 }, 'b')])
      .allocate();
    expect(reply).toEqual({ outcome: 'failed', message: expect.stringContaining('link down') });
    expect((await node.resources()).map(({ free }) => free)).toEqual([4, 4]);
    await expect.poll(() => stored(node).entries).toEqual([]);
  });

  test('a clean-up during Allocate frees only the pod that has stopped', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const pending = [];
    await node.plugin({
      devices: ids(2),
      allocate: (_given, call) =>
        call.wait(new Promise((answer) => pending.push({ answer, call })), Infinity),
    });
    const [stays, goes] = [1, 2].map(() => node.pod([app({ [GPU]: 1 })]));
    const staying = stays.allocate();
    await expect.poll(() => pending).toHaveLength(1);
    const going = goes.allocate();
    await expect.poll(() => pending).toHaveLength(2);
    goes.finish();
    expect(await going).toEqual({ outcome: 'failed', message: 'run 2 has finished' });
    await expect.poll(() => pending[1].call.aborted).toBe(true);
    const third = node.pod([app({ [GPU]: 1 })]).allocate();
    await expect.poll(() => pending).toHaveLength(3);
    for (const { answer } of pending) answer({});
    expect([idsOf(await staying), idsOf(await third)]).toEqual([['d0'], ['d1']]);
  });

  test('a plugin that dies during Allocate leaves the pod waiting, not failed', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await node.plugin({
      allocate: (_given, call) => (void plugin.close(), hang(call)),
    });
    const pod = node.pod([app({ [GPU]: 1 })]);
    expect(await pod.allocate()).toMatchObject({
      outcome: 'waiting',
      reason: 'DevicePluginUnavailable',
    });
    await node.plugin();
    expect(await pod.allocate()).toMatchObject({ outcome: 'allocated' });
  });

  test('after a reboot a pod waits for its plugin, and never starts before its devices are back', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const before = await node.plugin();
    const pod = node.pod([app({ [GPU]: 1 })]);
    await pod.allocate();
    await node.restart(() => before.close());
    const newcomer = node.pod([app({ [GPU]: 1 })]);
    const late = {
      outcome: 'waiting',
      reason: 'DevicePluginUnavailable',
      message: expect.stringContaining(GPU),
    };
    expect([await pod.preStart(), await newcomer.allocate()]).toEqual([late, late]);
    expect(await node.resource()).toMatchObject({ capacity: 0 });

    const plugin = await node.plugin({ devices: [{ id: 'd0', healthy: false }] });
    expect(await pod.preStart()).toMatchObject({ outcome: 'waiting', reason: 'DevicesUnhealthy' });
    expect((await newcomer.allocate()).message).toBe(
      `no healthy devices present; cannot allocate unhealthy devices ${GPU}`,
    );
    plugin.setDevices(ids(2));
    await expect.poll(() => pod.preStart()).toEqual({ outcome: 'ready' });
    expect(idsOf(await newcomer.allocate())).toEqual(['d1']);
  });

  test('a running pod whose init container had devices keeps them over a restart, unchecked', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await node.plugin();
    const pod = node.pod([app({ [GPU]: 2 }, 'setup', 'init'), app({ [GPU]: 1 })]);
    const reply = await pod.allocate();
    await node.restart(() => plugin.close());
    expect(await pod.allocate()).toEqual(reply);
  });

  test.for([
    ['lost', (path) => rmSync(path), 0],
    ['cut short', (path) => writeFileSync(path, '{"Data":{"PodDev'), 1],
    [
      'altered',
      (path) => writeFileSync(path, readFileSync(path, 'utf8').replace('"d0"', '"d3"')),
      1,
    ],
  ])(
    'with the checkpoint %s, no device of a running pod is handed out',
    async ([, damage, setAside]) => {
      await using scope = testScope();
      const node = await startNode(scope);
      await node.plugin();
      const pod = node.pod([app({ [GPU]: 2 })]);
      const reply = await pod.allocate();
      node.runsReady = false;
      await node.restart(() => damage(node.checkpoint));
      expect(readdirSync(node.directory).filter((name) => name.includes('.corrupt-'))).toHaveLength(
        setAside,
      );
      await expect.poll(() => node.resource()).toMatchObject({ allocatable: 4 });
      const next = node.pod([app({ [GPU]: 2 })]);
      expect(await next.allocate()).toMatchObject({
        outcome: 'waiting',
        reason: 'DeviceManagerNotReady',
      });
      node.runsReady = true;
      expect(idsOf(await next.allocate())).toEqual(['d2', 'd3']);
      expect(await pod.allocate()).toEqual(reply);
      expect(await node.pod([app({ [NIC]: 1 })]).allocate()).toMatchObject({ outcome: 'waiting' });
    },
  );
});

test.for([
  ['sound', (text) => text],
  ['damaged', (text) => text.slice(0, -30)],
])(
  "another agent's pod keeps its devices until it stops, from a %s checkpoint",
  async ([, alter]) => {
    await using scope = testScope();
    const node = await startNode(scope);
    await node.plugin();
    const left = node.pod([app({ [GPU]: 3 })], 'kubelets-pod');
    await left.allocate();
    await node.restart(() => {
      writeFileSync(node.checkpoint, alter(readFileSync(node.checkpoint, 'utf8')));
      node.runs.foreignPodUids = ['kubelets-pod'];
      left.finish();
    });
    await expect.poll(() => node.resource()).toMatchObject({ allocatable: 4, free: 1 });
    const pod = node.pod([app({ [GPU]: 2 })]);
    expect(await pod.allocate()).toMatchObject({ outcome: 'waiting' });
    expect((await node.devices())[0].holder).toEqual({ uid: 'kubelets-pod', containers: ['main'] });
    node.runs.foreignPodUids = [];
    node.runsChanged();
    await expect.poll(() => pod.allocate()).toMatchObject({ outcome: 'allocated' });
  },
);

test('a checkpoint that cannot be read is set aside, and running pods keep their devices', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  await node.plugin();
  await node.pod([app({ [GPU]: 3 })]).allocate();
  await node.restart(() => {
    rmSync(node.checkpoint);
    mkdirSync(node.checkpoint);
  });
  await expect.poll(() => node.resource()).toMatchObject({ allocatable: 4, free: 1 });
  expect(readdirSync(node.directory)).toContainEqual(expect.stringContaining('.corrupt-'));
});

test('the checkpoint follows a list that swaps which device is healthy', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  const plugin = await node.plugin();
  for (const healthy of ['d0', 'd1']) {
    plugin.setDevices(['d0', 'd1'].map((id) => ({ id, healthy: id === healthy })));
    await expect.poll(() => stored(node).registered.get(GPU)).toEqual([healthy]);
  }
});

test('no allocation is confirmed before it is on disk', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  await node.plugin();
  await node.pod([app({ [GPU]: 1 })]).allocate();
  rmSync(node.checkpoint);
  mkdirSync(node.checkpoint);
  const pod = node.pod([app({ [GPU]: 1 })]);
  await expect(pod.allocate()).rejects.toThrow(`cannot write ${node.checkpoint}`);
  expect(await node.problems()).toEqual([expect.stringContaining('cannot write')]);
  rmSync(node.checkpoint, { recursive: true });
  expect(idsOf(await pod.allocate())).toEqual(['d1']);
  expect([stored(node).entries.length, await node.problems()]).toEqual([2, []]);
});

test('an Allocate reply with no container fails the pod, and says so in the list of plugins', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  const plugin = await faultyPlugin(scope, join(node.directory, 'a.sock'), {
    allocate: () => ({ containerResponses: [] }),
  });
  await node.register({ endpoint: 'a.sock' });
  await expect.poll(() => node.resource()).toMatchObject({ free: 1 });
  const message = expect.stringContaining('the reply has no container response');
  expect(await node.pod([app({ [GPU]: 1 })]).allocate()).toEqual({ outcome: 'failed', message });
  expect(await node.pluginAt(plugin.socket)).toMatchObject({ lastError: message });
  expect(plugin.complaints).toEqual([message]);
});
