import { ContainerAllocateResponse } from '@caulk/proto/deviceplugin';
import { expect, test } from 'vitest';
import { completeChoice, demandOf, narrowChoice } from '../src/choice.js';
import { Ledger } from '../src/ledger.js';
import { mergeResponses } from '../src/merge.js';
import { Plan } from '../src/plan.js';
import { align } from '../src/topology.js';

/** `a01` is a device on NUMA nodes 0 and 1, and `a` is one with no topology. */
const nodesOf = (id) => [...id.slice(1)].map((digit) => parseInt(digit, 16));
const words = (text) => text.split(' ').filter(Boolean);
const pool = (limit, free, { reusable = '', held = '' } = {}) => ({
  limit,
  nodesOf,
  free: words(free),
  reusable: words(reusable),
  all: words(`${free} ${reusable} ${held}`),
});

test.for([
  ['reused devices first', pool(2, 'a b', { reusable: 'r' }), undefined, 'b', 'r b'],
  ['no more reused devices than the limit', pool(1, 'a', { reusable: 'r s' }), undefined, 'a', 'r'],
  ['within the aligned ones', pool(1, 'a0 b1 c1'), [1], 'a0 c1', 'c1'],
  ['all aligned ones, then those with topology', pool(2, 'a b0 c1'), [1], '', 'c1 b0'],
  ['strangers and repeats are ignored', pool(2, 'a b c'), undefined, 'x c c', 'c a'],
  ['a preference that is too long is cut', pool(1, 'a b c'), undefined, 'c b a', 'c'],
])('choice: %s', ([, given, hint, preferred, chosen]) => {
  expect(completeChoice(narrowChoice(given, hint), words(preferred))).toEqual(words(chosen));
});

test("a pod's demand is its peak, with sidecars counted from their start", () => {
  const containers = [
    ['sidecar', 1],
    ['init', 4],
    ['app', 1],
    ['app', 2],
  ].map(([kind, x]) => ({ kind, limits: { x, y: 0 } }));
  expect(demandOf(containers)).toEqual(new Map([['x', 5]]));
});

const refused = { refusal: expect.any(String) };
test.for([
  ['none', [pool(1, 'a0')], {}],
  ['restricted', [pool(1, 'a b')], {}],
  ['best-effort', [pool(2, 'a0 b1 c1')], { hint: [1] }],
  ['best-effort', [pool(2, 'a0 b1 c1', { reusable: 'r0' })], { hint: [0] }],
  ['best-effort', [pool(2, 'a0 b1', { held: 'c0' })], { hint: [0, 1] }],
  ['restricted', [pool(2, 'a0 b1', { held: 'c0' })], refused],
  ['restricted', [pool(2, 'a0 b1')], { hint: [0, 1] }],
  ['single-numa-node', [pool(2, 'a0 b1')], refused],
  ['single-numa-node', [pool(2, 'a01 b1')], { hint: [1] }],
  ['single-numa-node', [pool(1, 'a0 b2'), pool(1, 'c2'), pool(1, 'd')], { hint: [2] }],
  ['restricted', [pool(1, 'a0123456789abc')], refused],
  ['best-effort', [pool(1, 'a0123456789abc')], {}],
])('topology %#: %s', ([policy, pools, alignment]) => {
  expect(align(policy, pools)).toEqual(alignment);
});

test.for([
  [false, ['a0', 'b1']],
  [true, ['b1', 'c1']],
])('aligning the whole pod: %s', ([alignWholePod, chosen]) => {
  const free = words('a0 b1 c1');
  const devices = new Map(free.map((id) => [id, { healthy: true, numaNodes: nodesOf(id) }]));
  const containers = ['one', 'two'].map((name) => ({ name, kind: 'app', limits: { x: 1 } }));
  const plan = new Plan({
    containers,
    existing: [],
    stale: [],
    shelfOf: () => ({ devices, free }),
    policy: 'single-numa-node',
    alignWholePod,
  });
  for (const step of plan.steps()) step.take();
  expect(plan.assignments.flatMap((each) => [...each.devices.keys()])).toEqual(chosen);
});

test('responses merge in the order of resource names, and the first of a key wins', () => {
  const assignment = (resource, value, container = 'c') => ({
    container,
    resource,
    devices: new Map([[value, []]]),
    response: ContainerAllocateResponse.encode(
      ContainerAllocateResponse.fromPartial({
        envs: { SHARED: value, SAME: '1', [value]: '' },
        annotations: { note: value },
        mounts: [{ containerPath: '/m', hostPath: `/${value}` }],
        devices: [{ containerPath: '/dev/x', hostPath: `/dev/${value}`, permissions: 'r' }],
        cdiDevices: [{ name: 'v/c=all' }],
      }),
    ).finish(),
  });
  expect(
    mergeResponses('c', [
      assignment('z.io/z', 'Z'),
      assignment('a.io/a', 'A'),
      assignment('0.io/0', 'O', 'other'),
    ]),
  ).toEqual({
    container: {
      name: 'c',
      devices: [
        { resource: 'a.io/a', ids: ['A'] },
        { resource: 'z.io/z', ids: ['Z'] },
      ],
      envs: [
        { name: 'SHARED', value: 'A' },
        { name: 'SAME', value: '1' },
        { name: 'A', value: '' },
        { name: 'Z', value: '' },
      ],
      annotations: { note: 'A' },
      mounts: [{ containerPath: '/m', hostPath: '/A', readOnly: false }],
      deviceNodes: [{ containerPath: '/dev/x', hostPath: '/dev/A', permissions: 'r' }],
      cdiDevices: ['v/c=all'],
    },
    conflicts: ['variable SHARED', 'annotation note', 'mount /m', 'device /dev/x'],
  });
});

test('the ledger frees by run, not by UID, and spares a run that is newer than the snapshot', () => {
  const pod = { uid: 'u', name: 'p', namespace: 'n' };
  const ledger = new Ledger([
    { podUid: 'u', container: 'c', resource: 'x', devices: new Map([['d0', []]]) },
  ]);
  const follow = (highest, ...numbers) =>
    ledger
      .follow({
        highest,
        runs: numbers.map((run) => ({ run, pod, containers: [] })),
        foreignPodUids: [],
      })
      .released.map(({ run }) => run);
  expect([follow(1, 1), ledger.holders('x').get('d0').run]).toEqual([[], 1]);
  ledger.open(3, { ...pod, uid: 'v' });
  expect(follow(2, 2)).toEqual([1]);
  expect(follow(3, 2)).toEqual([3]);
});

test("a container that has lost a device keeps its others, and takes none of a neighbour's", () => {
  const assigned = (container, ids) => ({
    container,
    resource: 'x',
    devices: new Map(words(ids).map((id) => [id, []])),
  });
  const existing = [assigned('init', 'lost a b'), assigned('one', 'lost a'), assigned('two', 'b')];
  const plan = new Plan({
    containers: existing.map(({ container, devices }) => ({
      name: container,
      kind: container === 'init' ? 'init' : 'app',
      limits: { x: devices.size },
    })),
    existing,
    stale: [existing[1]],
    shelfOf: () => ({
      devices: new Map(words('a b c').map((id) => [id, { healthy: true, numaNodes: [] }])),
      free: ['c'],
    }),
    policy: 'none',
    alignWholePod: false,
  });
  for (const step of plan.steps()) step.take();
  expect(plan.assignments.map(({ devices }) => [...devices.keys()].join())).toEqual([
    'lost,a,b',
    'a,c',
    'b',
  ]);
});
