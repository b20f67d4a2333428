import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { admitAll } from '../../src/admission/admit.js';
import { drainStep } from '../../src/admission/drain-plan.js';
import { requestsOf, Usage } from '../../src/admission/usage.js';
import { retirements, waitersOf } from '../../src/admission/wanted.js';
import { newRecord } from '../../src/run/record.js';
import { box, sidecar, wanted } from '../run/records.js';
import { nodeState } from './node.js';

const ROOM = { maxPods: 110, allocatable: new Map([['cpu', 2_000n]]) };
const cpu = (amount) => ({ resources: { requests: { cpu: amount } } });
const onPort = (port = {}) => ({
  containers: [box('app', { ports: [{ containerPort: 80, hostPort: 80, ...port }] })],
});
const reasons = (records, waiters, room = ROOM) => {
  const decisions = admitAll(records, waiters, nodeState(room));
  return waiters.map((waiter) => decisions.get(waiter)?.reason ?? 'admitted');
};

describe('admission', () => {
  test('a pod asks for its largest init step or all that lasts, whichever is more', () => {
    const initContainers = [
      sidecar('s', cpu('100m')),
      box('i', cpu('700m')),
      sidecar('t', cpu('200m')),
    ];
    const asks = (app) =>
      requestsOf(wanted('p', { initContainers, containers: [box('a', cpu(app))] }).pod).get('cpu');
    expect([asks('100m'), asks('600m')]).toEqual([800n, 900n]);
  });

  test.each([
    [{}, {}, 'NodePorts'],
    [{}, { protocol: 'UDP' }, undefined],
    [{ hostIP: '127.0.0.1' }, { hostIP: '127.0.0.2' }, undefined],
    [{ hostIP: '127.0.0.1' }, {}, 'NodePorts'],
    [{}, { hostIP: '127.0.0.2' }, 'NodePorts'],
  ])('host port %j beside %j', (held, asked, reason) => {
    const admission = new Usage(ROOM, [wanted('a', onPort(held)).pod]);
    expect(admission.refusalOf(wanted('b', onPort(asked)).pod)?.reason).toBe(reason);
  });

  test('pods of one batch count against each other, and critical ones go first', () => {
    const big = { containers: [box('app', cpu('1500m'))] };
    const pods = [
      wanted('plain', big),
      wanted('vital', { ...big, priorityClassName: 'system-node-critical' }),
    ];
    const waiters = waitersOf([], { wanted: pods });
    expect(waiters.map(({ origin }) => origin)).toEqual(['vital', 'plain']);
    expect(reasons([], waiters)).toEqual(['admitted', 'OutOfcpu']);
    expect(reasons([], waiters, { ...ROOM, maxPods: 1 })).toEqual(['admitted', 'OutOfpods']);
  });
});

describe('runs', () => {
  const first = wanted('web', onPort());
  const edited = wanted('web', { ...onPort(), hostname: 'edited' });
  const record = newRecord(1, first, 0);
  const ready = new Set(['file']);

  test('nothing is retired for a source that has not been read', () => {
    expect(retirements([record], { wanted: [], ready: new Set(['api']) }, () => true)).toEqual([]);
    expect(retirements([record], { wanted: [], ready }, () => true)).toEqual([
      { run: 1, reason: 'Removed' },
    ]);
    expect(retirements([record], { wanted: [edited], ready }, () => true)).toEqual([
      { run: 1, reason: 'Replaced' },
    ]);
    expect(retirements([record], { wanted: [first], ready }, () => true)).toEqual([]);
  });

  test('a successor waits for the stop, one with the same UID for the clean-up, and both keep the port', () => {
    const stopping = {
      ...record,
      phase: { is: 'stopping', stop: { reason: 'Removed' }, then: 'remove' },
    };
    const stopped = { ...record, phase: { is: 'removing' } };
    const rival = wanted('rival', onPort());
    expect(reasons([stopping], [rival, edited])).toEqual(['NodePorts', 'WaitingForPredecessor']);
    expect(reasons([stopped], [rival, edited])).toEqual(['NodePorts', 'admitted']);
    expect(reasons([stopped], [rival, first])).toEqual(['NodePorts', 'WaitingForPredecessor']);
  });
});

describe('a drain', () => {
  const limits = { deadline: 30_000, timeoutMs: 30_000, criticalMs: 10_000 };
  const run = (number, priority, terminationGracePeriodSeconds) => ({
    run: number,
    pod: { metadata: {}, spec: { priority, terminationGracePeriodSeconds } },
  });
  const firstStops = (...runs) =>
    drainStep(runs, limits, 0).stops.map(({ run, stop }) => [run, stop.deadline]);

  test('keeps time for critical pods only if there are any, and no more for a level than it needs', () => {
    expect(firstStops(run(1, 0, 60), run(2, 0, 5), run(3, 2e9, 60))).toEqual([
      [1, 20_000],
      [2, 5_000],
    ]);
    expect(firstStops(run(1, 0, 60))).toEqual([[1, 29_000]]);
    expect(firstStops(run(1, 0, 60), run(2, 10, 3))).toEqual([[1, 26_000]]);
  });

  test('goes in priority order and kills every pod in time, even if none ever exits', () => {
    const pods = fc.array(fc.tuple(fc.constantFrom(-1, 0, 100, 2e9, 2e9 + 1000), fc.nat(90)), {
      minLength: 1,
    });
    const property = fc.property(pods, (specs) => {
      const runs = specs.map(([priority, grace], index) => run(index, priority, grace));
      const order = [];
      for (let now = 0; now < Infinity;) {
        const { stops, nextAt } = drainStep(runs, limits, now);
        for (const { run, stop } of stops) {
          if (!runs[run].stop) order.push([now, runs[run].pod.spec.priority]);
          runs[run].stop = stop;
        }
        expect(nextAt).toBeGreaterThan(now);
        now = nextAt;
      }
      expect(runs.every(({ stop }) => stop.deadline <= 29_000)).toBe(true);
      expect(
        order.every(([at, priority]) =>
          order.every(([then, other]) => other >= priority || then <= at),
        ),
      ).toBe(true);
    });
    fc.assert(property, { seed: 1 });
  });
});
