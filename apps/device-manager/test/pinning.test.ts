import { completeConfig, formatCpuList } from '@caulk/service';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { MustWait } from '../src/must-wait.js';
import { machineOf } from '../src/pinning/machine.js';
import { PodPins } from '../src/pinning/pod-pins.js';
import { decodeCpuState, encodeCpuState } from '../src/pinning/state-format.js';
import { Plan } from '../src/plan.js';

const GIB = 2 ** 30;
const range = (count) => Array.from({ length: count }, (_, index) => index);

/** Each node is a socket with two caches. As on real machines, CPU n + all cores is n's sibling. */
function topologyOf(nodes, coresPerNode, distances = range(nodes).map(() => [])) {
  const cores = nodes * coresPerNode;
  const cpus = range(2 * cores).map((id) => {
    const core = id % cores;
    const node = Math.floor(core / coresPerNode);
    return { id, core, cache: core - (core % (coresPerNode / 2)), socket: node, node };
  });
  const memory = { memory: 8 * GIB };
  return { cpus, nodes: range(nodes).map((id) => ({ id, memory, distances: distances[id] })) };
}

/** Node 0 has the CPUs 0-3 and 8-11, and node 1 the rest. */
const TWO_NODES = topologyOf(2, 4);
const STATIC_MEMORY = {
  memoryManagerPolicy: 'Static',
  reservedMemory: [{ numaNode: 0, limits: { memory: '100Mi' } }],
};

const asks = (cpus, gib = 0, more = {}) => ({
  name: 'main',
  kind: 'app',
  limits: {},
  pin: { cpus, memory: gib ? { memory: gib * GIB } : {} },
  ...more,
});
const withGpu = (cpus, gib = 0) => asks(cpus, gib, { limits: { gpu: 1 } });

/** Admits pods one after another. A GPU such as `a1` is on node 1. */
function nodeWith(settings = {}, topology = TWO_NODES, gpus = []) {
  const config = completeConfig({
    cpuManagerPolicy: 'static',
    reservedSystemCpus: [0, topology.cpus.length / 2],
    ...settings,
  });
  const machine = machineOf(config, topology, topology.nodes.length * 8 * GIB);
  const devices = new Map(gpus.map((id) => [id, { healthy: true, numaNodes: [Number(id[1])] }]));
  const pods = [];
  let free = gpus;
  const admit = (...containers) => {
    const pins = new PodPins(machine, config, containers, [], () => pods);
    const plan = new Plan({
      containers,
      existing: [],
      stale: [],
      shelfOf: () => ({ devices, free }),
      policy: config.topologyManagerPolicy,
      alignWholePod: config.topologyManagerScope === 'pod',
      pins,
    });
    try {
      for (const step of plan.steps()) step.take();
    } catch (error) {
      if (error instanceof MustWait) return error.reason;
      throw error;
    }
    const taken = plan.assignments.flatMap((each) => [...each.devices.keys()]);
    free = free.filter((id) => !taken.includes(id));
    pods.push(pins.pins);
    const places = pins.pins.map(
      ({ cpus, nodes }) => formatCpuList(cpus) + (nodes.length > 0 ? `@${nodes.join('+')}` : ''),
    );
    return [...places, ...taken].join(' ');
  };
  return { admit, pods, machine };
}

const options = (name) => ({ cpuManagerPolicyOptions: { [name]: true } });
const policy = (topologyManagerPolicy, more = {}) => ({ topologyManagerPolicy, ...more });

test.for([
  ['restricted', false, 'TopologyAffinityError'],
  ['restricted', true, '11,15,27,30-31'],
  ['best-effort', false, '3,15,19,30-31'],
  ['best-effort', true, '11,15,27,30-31'],
])(
  'with two NUMA nodes to a socket, %s and align-by-socket %s give the last pod %s',
  ([name, on, expected]) => {
    const { cpus, nodes } = topologyOf(4, 4);
    const topology = { nodes, cpus: cpus.map((cpu) => ({ ...cpu, socket: cpu.node >> 1 })) };
    const { admit } = nodeWith(
      policy(name, { cpuManagerPolicyOptions: { 'align-by-socket': on } }),
      topology,
    );
    // These leave 2, 2, 2 and 3 CPUs. Only the second socket, 8-15 and 24-31, has five.
    for (const count of [4, 6, 6, 5]) admit(asks(count));
    expect(admit(asks(5))).toBe(expected);
  },
);

describe('on two sockets', () => {
  test.for([
    ['whole cores, then a part-used one', {}, [2, 1, 1, 3], ['1,9', '2', '10', '3-4,11']],
    ['a whole socket', {}, [8], ['4-7,12-15']],
    ['a shortage', {}, [14, 1], ['1-7,9-15', 'UnexpectedAdmissionError']],
    ['whole cores only', options('full-pcpus-only'), [3, 2], ['SMTAlignmentError', '1,9']],
    ['an even spread', options('distribute-cpus-across-numa'), [12], ['1-6,9-14']],
    ['one cache', options('prefer-align-cpus-by-uncorecache'), [4], ['2-3,10-11']],
    [
      'a thread of each core',
      options('distribute-cpus-across-cores'),
      [2, 2, 2],
      ['1-2', '3,9', '10-11'],
    ],
    ['no policy', policy('none'), [4, 4], ['1-2,9-10', '3-4,11-12']],
    ['best-effort', policy('best-effort'), [4, 6, 4], ['1-2,9-10', '4-6,12-14', '3,7,11,15']],
    [
      'restricted',
      policy('restricted'),
      [4, 6, 4],
      ['1-2,9-10', '4-6,12-14', 'TopologyAffinityError'],
    ],
    ['restricted, and wider than a node', policy('restricted'), [10], ['1,4-7,9,12-15']],
    ['a single node', policy('single-numa-node'), [10, 7], ['TopologyAffinityError', '4-7,12-14']],
  ])('CPUs: %s', ([, settings, counts, expected]) => {
    const { admit } = nodeWith(settings);
    expect(counts.map((count) => admit(asks(count)))).toEqual(expected);
  });

  test("a container reuses an init container's CPUs, but not a sidecar's", () => {
    const containers = [
      asks(2, 0, { name: 'proxy', kind: 'sidecar' }),
      asks(4, 0, { name: 'setup', kind: 'init' }),
      asks(2),
    ];
    expect(nodeWith().admit(...containers)).toBe('1,9 2-3,10-11 2,10');
  });

  test('CPUs and memory follow the device', () => {
    const settings = policy('single-numa-node', STATIC_MEMORY);
    const { admit } = nodeWith(settings, TWO_NODES, ['a1', 'b1']);
    expect(admit(withGpu(2, 6))).toBe('4,12@1 a1');
    expect(admit(withGpu(2, 6))).toBe('TopologyAffinityError');
    expect(admit(asks(2, 6))).toBe('1,9@0');
  });

  test('the device follows the CPUs', () => {
    const { admit } = nodeWith(policy('restricted'), TWO_NODES, ['a0', 'b1']);
    expect(admit(withGpu(8))).toBe('4-7,12-15 b1');
  });

  test.for([
    ['container', '1-2,9-10 4-5,12-13'],
    ['pod', '4-5,12-13 6-7,14-15'],
  ])('the scope %s', ([topologyManagerScope, expected]) => {
    const { admit } = nodeWith(policy('single-numa-node', { topologyManagerScope }));
    expect(admit(asks(4), asks(4, 0, { name: 'second' }))).toBe(expected);
  });

  test.for([
    ['a group serves only as that group', [10, 1], ['@0+1', '@0+1']],
    ['a node in single use joins no group', [1, 10], ['@0', 'UnexpectedAdmissionError']],
    ['what is reserved is not given out', [8, 8], ['@1', 'UnexpectedAdmissionError']],
  ])('memory: %s', ([, amounts, expected]) => {
    const { admit } = nodeWith(STATIC_MEMORY);
    expect(amounts.map((gib) => admit(asks(0, gib)))).toEqual(expected);
  });
});

test.for([
  [false, [1, 2]],
  [true, [1, 3]],
])('prefer-closest-numa-nodes: %s', ([closest, expected]) => {
  const distances = range(4).map((a) => range(4).map((b) => (a % 2 === b % 2 ? 12 : 32)));
  const topology = topologyOf(4, 2, distances);
  const topologyManagerPolicyOptions = { 'prefer-closest-numa-nodes': closest };
  const { admit, pods } = nodeWith(
    policy('restricted', { topologyManagerPolicyOptions }),
    topology,
  );
  admit(asks(8));
  expect([...new Set(pods[0][0].cpus.map((id) => topology.cpus[id].node))]).toEqual(expected);
});

test('no CPU is given twice, no node more memory than it has, and a strict policy keeps to one node', () => {
  const request = fc.record({ cpus: fc.nat(9), gib: fc.nat(9), gpu: fc.boolean() });
  const policies = fc.constantFrom('none', 'best-effort', 'restricted', 'single-numa-node');
  const topology = topologyOf(4, 4);
  const property = fc.property(policies, fc.array(request), (name, requests) => {
    const { admit, pods } = nodeWith(policy(name, STATIC_MEMORY), topology, ['a0', 'b2', 'c2']);
    for (const { cpus, gib, gpu } of requests) {
      const before = pods.length;
      const outcome = admit((gpu ? withGpu : asks)(cpus, gib));
      if (pods.length === before) continue;
      const [pin] = pods.at(-1);
      expect(pin.cpus).toHaveLength(cpus);
      const ofGpu = gpu ? [Number(outcome.at(-1))] : [];
      const nodes = new Set([
        ...pin.cpus.map((id) => topology.cpus[id].node),
        ...pin.nodes,
        ...ofGpu,
      ]);
      if (name === 'single-numa-node') expect(nodes.size).toBeLessThanOrEqual(1);
    }
    const given = [0, 16, ...pods.flat().flatMap(({ cpus }) => cpus)];
    expect(new Set(given).size).toBe(given.length);
    for (const { nodes } of pods.flat()) {
      const sharers = pods.flat().filter((each) => each.nodes.some((id) => nodes.includes(id)));
      const bytes = sharers.reduce((sum, { memory }) => sum + memory.memory, 0);
      expect(bytes).toBeLessThanOrEqual(nodes.length * 8 * GIB);
    }
  });
  fc.assert(property, { seed: 1 });
});

test.for([
  [{ reservedSystemCpus: [99] }, TWO_NODES, 'the machine has the CPUs 0-15'],
  [{ ...STATIC_MEMORY, kubeReserved: { memory: '1Gi' } }, TWO_NODES, 'make that 1124Mi'],
  [policy('restricted'), topologyOf(9, 2), 'raise max-allowable-numa-nodes'],
])('settings that do not fit the machine are refused: %j', ([settings, topology, mend]) => {
  expect(() => nodeWith(settings, topology)).toThrow(mend);
});

test('reservations take the lowest cores', () => {
  const settings = { reservedSystemCpus: [], kubeReserved: { cpu: '2100m' } };
  expect(nodeWith(settings).machine.reservedCpus).toEqual([0, 1, 8]);
});

test("cpu_manager_state has the kubelet's form and checksum", () => {
  const text =
    '{"policyName":"static","defaultCpuSet":"0,2-3","entries":{"u1":{"c":"1"}},"checksum":3176253278}';
  expect(encodeCpuState(decodeCpuState(text).pods, [0, 2, 3])).toBe(text);
});
