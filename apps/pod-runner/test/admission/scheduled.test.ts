import { expect, test } from 'vitest';
import { admitAll } from '../../src/admission/admit.js';
import { stopOf } from '../../src/admission/scheduled.js';
import { retirements } from '../../src/admission/wanted.js';
import { stopFrom } from '../../src/run/phase.js';
import { newRecord } from '../../src/run/record.js';
import { box, wanted } from '../run/records.js';
import { nodeState } from './node.js';

const ROOM = { maxPods: 110, allocatable: new Map([['cpu', 1_000n]]) };
const FIT = { pluginlessResources: {}, startedContainers: [] };
const scheduled = (name, resources = {}, fit = {}) => ({
  ...wanted(name, { containers: [box('app', { resources })] }),
  source: 'api',
  fit: { ...FIT, ...fit },
});
const decide = (records, waiter) => admitAll(records, [waiter], nodeState(ROOM)).get(waiter);

test('a scheduled pod fails for room that is taken, and waits for room that a stopping pod holds', () => {
  const [holder, next] = ['a', 'b'].map((name) => scheduled(name, { requests: { cpu: '1' } }));
  const record = newRecord(1, holder, 0);
  expect(decide([record], next)).toMatchObject({ reason: 'OutOfcpu', is: 'reject' });
  const waiting = decide(
    [{ ...record, phase: { is: 'stopping', stop: { reason: 'Removed' } } }],
    next,
  );
  expect([waiting.reason, waiting.is]).toEqual(['OutOfcpu', 'wait']);
});

test('a resource without a plugin is counted, and one with a plugin is left to device-manager', () => {
  const limits = { 'a.com/seat': 2 };
  expect(decide([], scheduled('a', { limits }))).toEqual({ is: 'admit' });
  expect(
    decide([], scheduled('a', { limits }, { pluginlessResources: { 'a.com/seat': 2 } })),
  ).toEqual({ is: 'admit' });
  expect(
    decide([], scheduled('a', { limits }, { pluginlessResources: { 'a.com/seat': 1 } })),
  ).toMatchObject({
    reason: 'OutOfa.com/seat',
  });
});

test.each([
  ['on time', 30, 30_000],
  ['late', 10, 11_000],
  ['after its deadline', -60, 2_000],
  ["by a clock that is behind the server's", 3_600, 30_000],
])('a deletion that is seen %s keeps to its deadline', (_, dueInSeconds, deadline) => {
  const { pod } = scheduled('a');
  const deletionTimestamp = new Date(dueInSeconds * 1000).toISOString();
  const metadata = { ...pod.metadata, deletionTimestamp, deletionGracePeriodSeconds: 30 };
  expect(stopOf({ ...pod, metadata }, 0)).toMatchObject({ reason: 'Deleted', deadline });
});

test('a scheduled pod that a drain has stopped is not started again', () => {
  const pod = scheduled('a');
  const record = {
    ...newRecord(1, pod, 0),
    phase: { is: 'stopped', stop: stopFrom(0, 'NodeShutdown', 30) },
  };
  expect(retirements([record], { wanted: [pod], ready: new Set(['api']) }, () => true)).toEqual([]);
});

test('what the runtime lacks fails a scheduled pod, and holds a static one up', () => {
  const strict = wanted('a', { securityContext: { supplementalGroupsPolicy: 'Strict' } });
  const reason = 'SupplementalGroupsPolicyNotSupported';
  expect(decide([], strict)).toMatchObject({ is: 'wait', reason });
  expect(decide([], { ...strict, source: 'api', fit: FIT })).toMatchObject({
    is: 'reject',
    reason,
  });
});
