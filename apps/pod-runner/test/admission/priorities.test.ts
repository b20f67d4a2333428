import { describe, expect, test } from 'vitest';
import { victimsFor } from '../../src/admission/preempt.js';
import { admitResizes, splitResize } from '../../src/admission/resize.js';
import { fittedInto, groupOf, shutdownGroups } from '../../src/admission/shutdown-plan.js';
import { newRecord } from '../../src/run/record.js';
import { inOrder } from '../../src/run/resize-plan.js';
import { GIB, nodeWith } from '../resources/support.js';
import { box, scheduledPod, wanted } from '../run/records.js';

const burstable = (cpu, memory = '1Mi') => ({ requests: { cpu, memory } });
const guaranteed = (cpu, memory = '1Mi') => ({
  requests: { cpu, memory },
  limits: { cpu, memory },
});
const podOf = (resources, spec = {}, main = {}) =>
  scheduledPod('p', { containers: [box('app', { resources, ...main })], ...spec });

describe('preemption', () => {
  const critical = podOf({}, { priority: 2_000_001_000 });
  const victims = (milliCpu, pods, pod = critical) =>
    victimsFor(
      pod,
      new Map([['cpu', milliCpu]]),
      pods.map((each, run) => ({ run, pod: each })),
    );

  test.for([
    [
      'the smallest that is enough',
      200n,
      [burstable('900m'), burstable('200m'), burstable('100m')],
      [1],
    ],
    [
      'two of a lower class before one of a higher',
      200n,
      [guaranteed('200m'), burstable('100m'), burstable('100m')],
      [1, 2],
    ],
    [
      'none of a lower class that the higher makes needless',
      300n,
      [guaranteed('300m'), burstable('100m')],
      [0],
    ],
    ['none if all would not do', 500n, [guaranteed('300m'), burstable('100m')], []],
  ])('takes %s', ([, short, all, expected]) => {
    expect(
      victims(
        short,
        all.map((each) => podOf(each)),
      ),
    ).toEqual(expected);
  });

  test('takes a static pod only if it names a lower priority', () => {
    const staticPod = (spec) =>
      wanted('s', { containers: [box('app', { resources: burstable('1') })], ...spec }).pod;
    expect(victims(100n, [staticPod({})])).toEqual([]);
    expect(victims(100n, [staticPod({ priority: 5 })])).toEqual([0]);
    expect(victims(100n, [staticPod({ priority: 2_000_001_000 })])).toEqual([]);
  });
});

describe('a resize', () => {
  const ROOM = {
    maxPods: 110,
    allocatable: new Map([
      ['cpu', 1_000n],
      ['memory', 8_000n * GIB],
    ]),
  };
  /** Each is what a pod has, what it asks for, and more of its spec and its container's. */
  function verdicts(asked, node = nodeWith()) {
    const records = asked.map(([from, to, ...more], run) => {
      const record = newRecord(run, { pod: podOf(from, ...more), source: 'api' }, 0);
      return { ...record, ...splitResize(record, podOf(to, ...more), run) };
    });
    const all = admitResizes(records, node, ROOM);
    return records.map(({ run }) => (all.has(run) ? (all.get(run)?.reason ?? 'admitted') : 'none'));
  }
  const cpu = (from, to, ...more) => [burstable(from), burstable(to), ...more];

  test.for([
    [
      'that shrinks makes room first',
      [cpu('200m', '700m'), cpu('800m', '300m')],
      ['admitted', 'admitted'],
    ],
    [
      'that has waited longer goes first',
      [cpu('100m', '800m'), cpu('100m', '800m')],
      ['admitted', 'Deferred'],
    ],
    [
      'of a higher priority goes before that',
      [cpu('100m', '800m'), cpu('100m', '800m', { priority: 1 })],
      ['Deferred', 'admitted'],
    ],
    ['past the node is infeasible', [cpu('100m', '2')], ['Infeasible']],
    ['to the same amount in other words is none', [cpu('1', '1000m')], ['none']],
  ])('%s', ([, asked, expected]) => {
    expect(verdicts(asked)).toEqual(expected);
  });

  test("is infeasible for a Guaranteed pod under that resource's static policy", () => {
    const asked = [
      [guaranteed('100m'), guaranteed('200m')],
      [guaranteed('100m'), guaranteed('100m', '2Mi')],
      cpu('100m', '200m'),
    ];
    const node = nodeWith({ cpuManagerPolicy: 'static' });
    expect(verdicts(asked, node)).toEqual(['Infeasible', 'admitted', 'admitted']);
  });

  test("of a swapping container's memory needs a restart", () => {
    const node = nodeWith({ swapBehavior: 'LimitedSwap' }, { cgroupVersion: 2, swapBytes: GIB });
    const amounts = [burstable('1m', '1Gi'), burstable('1m', '2Gi'), {}];
    const resizePolicy = [{ resourceName: 'memory', restartPolicy: 'RestartContainer' }];
    expect(verdicts([amounts, [...amounts, { resizePolicy }]], node)).toEqual([
      'Infeasible',
      'admitted',
    ]);
  });

  test('is made for memory and then for CPU, and shrinks before it grows', () => {
    const steps = inOrder([
      { name: 'a', from: guaranteed('2', '1Gi'), to: guaranteed('1', '2Gi') },
      { name: 'b', from: guaranteed('1', '2Gi'), to: guaranteed('2', '1Gi') },
    ]);
    expect(
      steps.map(({ name, to: { limits } }) => `${name} ${limits.cpu} ${limits.memory}`),
    ).toEqual(['b 1 1Gi', 'a 2 2Gi', 'a 1 2Gi', 'b 2 1Gi']);
  });
});

describe('a shutdown', () => {
  const groupsWith = (settings) => shutdownGroups(nodeWith(settings).config);
  const graceOf = (groups, priorities) => priorities.map((each) => groupOf(groups, each).graceMs);

  test('is not delayed by default', () => {
    expect(groupsWith({})).toEqual([]);
  });

  test('gives a pod the time of the highest group at or below its priority', () => {
    const shutdownGracePeriodByPodPriority = [
      { priority: 100, shutdownGracePeriodSeconds: 30 },
      { priority: 10, shutdownGracePeriodSeconds: 10 },
    ];
    const groups = groupsWith({ shutdownGracePeriodByPodPriority });
    expect(graceOf(groups, [-1, 99, 100])).toEqual([10_000, 10_000, 30_000]);
    expect(graceOf(fittedInto(groups, 4_000), [0, 100])).toEqual([1_000, 3_000]);
  });
});
