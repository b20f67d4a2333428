import { expect, test } from 'vitest';
import {
  allContainers,
  deviceLimits,
  milliValue,
  parseImageReference,
  parseQuantity,
  podFromManifest,
  priorityOf,
  qosClass,
  wholeValue,
} from '../src/index.js';
import { manifest } from './cases.js';

const pod = (parts) => podFromManifest(manifest(parts));

test.each([
  ['250m', 250n, 1n],
  ['.5', 500n, 1n],
  ['1.5Gi', 1610612736000n, 1610612736n],
  ['129e6', 129000000000n, 129000000n],
  ['1k', 1000000n, 1000n],
  ['100u', 1n, 1n],
  ['-2', -2000n, -2n],
  ['1E', 2n ** 63n - 1n, 10n ** 18n],
  [undefined, 0n, 0n],
])('the quantity %s', (text, milli, whole) => {
  expect([milliValue(text), wholeValue(text)]).toEqual([milli, whole]);
});

test.each(['', 'Mi', '1K', '1mi', '1 Mi', '1,5', '1e', '1e99999', '.'])(
  '%j is no quantity',
  (text) => {
    expect(parseQuantity(text)).toBeUndefined();
    expect(() => wholeValue(text)).toThrow('is not a quantity');
  },
);

test('containers come in the order of starting', () => {
  const spec = 'initContainers: [{name: s, image: i, restartPolicy: Always}, {name: i, image: i}]';
  expect(
    allContainers(pod({ spec })).map(({ container, kind }) => `${container.name} ${kind}`),
  ).toEqual(['s sidecar', 'i init', 'c app']);
});

test.each([
  ['BestEffort', { container: 'resources: {limits: {a.b/c: 1, cpu: 0}}' }],
  [
    'Guaranteed',
    { container: 'resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m}}' },
  ],
  ['Burstable', { container: 'resources: {limits: {cpu: 1}}' }],
  [
    'Burstable',
    {
      container: 'resources: {limits: {cpu: 1, memory: 1Gi}}',
      spec: 'initContainers: [{name: i, image: i}]',
    },
  ],
])('QoS %s', (expected, parts) => {
  expect(qosClass(pod(parts))).toBe(expected);
});

test('only extended resources are devices', () => {
  const container = 'resources: {limits: {cpu: 1, a.b/c: 2k, a.b/none: 0, kubernetes.io/x: 1}}';
  expect(deviceLimits(pod({ container }).spec.containers[0])).toEqual({ 'a.b/c': 2000 });
});

test.each([
  ['priorityClassName: system-node-critical', 2_000_001_000],
  ['priorityClassName: system-cluster-critical', 2_000_000_000],
  ['priorityClassName: mine, priority: -5', -5],
  ['priorityClassName: constructor', 0],
])('%s has its priority with no API server', (spec, priority) => {
  expect(priorityOf(pod({ spec }))).toBe(priority);
});

test('image names', () => {
  expect(parseImageReference('h:5000/a/b')).toEqual({ repository: 'h:5000/a/b' });
  expect(parseImageReference('[::1]:5000/a_b:V1')).toEqual({
    repository: '[::1]:5000/a_b',
    tag: 'V1',
  });
  for (const bad of ['Upper', 'a:', 'a@sha256:12', 'a//b', 'f'.repeat(64), `${'a'.repeat(900)}!`]) {
    expect(parseImageReference(bad), bad).toBeUndefined();
  }
});
