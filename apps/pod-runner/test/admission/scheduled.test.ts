import { expect, test } from 'vitest';
import { admissions, retirements } from '../../src/admission/decisions.js';
import { newRecord, stopFrom } from '../../src/run/record.js';
import { scheduledRecord, stopOf } from '../../src/admission/scheduled.js';
import { box, wanted } from '../run/records.js';

const ROOM = { maxPods: 110, allocatable: new Map([['cpu', 1_000n]]) };
const FIT = { pluginlessResources: {}, startedContainers: [] };
const scheduled = (name, resources = {}, fit = {}) => ({
  ...wanted(name, { containers: [box('app', { resources })] }),
  source: 'api',
  fit: { ...FIT, ...fit },
});
const decide = (records, waiter) =>
  admissions(records, [waiter], ROOM, () => undefined).get(waiter);

test('a scheduled pod fails for room that is taken, and waits for room that a stopping pod holds', () => {
  const [holder, next] = ['a', 'b'].map((name) => scheduled(name, { requests: { cpu: '1' } }));
  const record = newRecord(1, holder, 0);
  expect(decide([record], next)).toMatchObject({ reason: 'OutOfcpu', final: true });
  const waiting = decide([{ ...record, stop: stopFrom(0, 'Deleted', 30) }], next);
  expect([waiting.reason, waiting.final]).toEqual(['OutOfcpu', undefined]);
});

test('a resource without a plugin is counted, and one with a plugin is left to device-manager', () => {
  const limits = { 'a.com/seat': 2 };
  expect(decide([], scheduled('a', { limits }))).toBeUndefined();
  expect(
    decide([], scheduled('a', { limits }, { pluginlessResources: { 'a.com/seat': 2 } })),
  ).toBeUndefined();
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
  const record = { ...newRecord(1, pod, 0), stop: stopFrom(0, 'NodeShutdown', 30) };
  expect(retirements([record], { wanted: [pod], ready: new Set(['api']) }, () => true)).toEqual([]);
});

test('an ephemeral container does not hold its pod up', () => {
  const unsupported = ['spec.ephemeralContainers is not supported', 'spec.hostUsers false is not'];
  expect(scheduledRecord(1, { ...scheduled('a'), unsupported }, 0).unsupported).toEqual([
    unsupported[1],
  ]);
});
