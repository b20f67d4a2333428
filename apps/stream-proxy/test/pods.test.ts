import { expect, test } from 'vitest';
import { Catalog } from '../src/api/catalog.js';
import { POD_COLUMNS } from '../src/api/pods.js';
import { selectorOf } from '../src/api/selectors.js';

const pod = (name, labels = {}, more = {}) => ({
  metadata: { name, namespace: 'default', uid: name, labels },
  spec: { containers: [{ name: 'main' }] },
  ...more,
});
const PODS = [pod('a', { app: 'web', rank: '2' }), pod('b', { app: 'db' }), pod('c')];

test.each([
  [{ labelSelector: 'app=web' }, 'a'],
  [{ labelSelector: 'app != web' }, 'bc'],
  [{ labelSelector: 'app in (web, db),!rank' }, 'b'],
  [{ labelSelector: 'app notin (web,db)' }, 'c'],
  [{ labelSelector: 'app,rank>1' }, 'a'],
  [{ labelSelector: 'constructor' }, ''],
  [{ fieldSelector: 'metadata.name!=a,status.phase=' }, 'bc'],
])('%j selects "%s"', (query, names) => {
  const selected = PODS.filter(selectorOf('default', new URLSearchParams(query), ['status.phase']));
  expect(selected.map(({ metadata }) => metadata.name).join('')).toBe(names);
});

test.each(['labelSelector=app in web', 'labelSelector=a,', 'fieldSelector=spec.color=red'])(
  '%s is refused',
  (query) => {
    expect(() => selectorOf(undefined, new URLSearchParams(query))).toThrow(
      expect.objectContaining({ status: 400 }),
    );
  },
);

test('the table says what kubectl would', () => {
  const now = Date.parse('2026-01-01T00:03:05Z');
  const startTime = '2026-01-01T00:00:00Z';
  const crashing = {
    name: 'main',
    restartCount: 2,
    state: { waiting: { reason: 'CrashLoopBackOff' } },
    lastState: { terminated: { finishedAt: '2026-01-01T00:03:00Z' } },
  };
  const cells = (status, metadata) => {
    const base = pod('a', {}, { status: { startTime, ...status } });
    const shown = {
      ...base,
      metadata: { ...base.metadata, creationTimestamp: startTime, ...metadata },
    };
    return Object.values(POD_COLUMNS)
      .slice(1)
      .map((cellOf) => cellOf(shown, now))
      .join('|');
  };
  expect(cells({ containerStatuses: [crashing] })).toBe('0/1|CrashLoopBackOff|2 (5s ago)|3m5s');
  expect(cells({ initContainerStatuses: [crashing] })).toBe(
    '0/1|Init:CrashLoopBackOff|2 (5s ago)|3m5s',
  );
  expect(cells({ initContainerStatuses: [{ restartCount: 0, state: { running: {} } }] })).toBe(
    '0/1|Init:0/1|0|3m5s',
  );
  expect(cells({ phase: 'Running' }, { deletionTimestamp: startTime })).toBe(
    '0/1|Terminating|0|3m5s',
  );
});

test('the catalog knows what changed after a list, until it is too long ago', () => {
  const catalog = new Catalog(100);
  const listed = catalog.update(PODS).version;
  catalog.update([structuredClone(PODS[0]), pod('b', { app: 'new' })]);
  const changes = catalog
    .since(listed)
    .map(({ object, removed }) => [object.metadata.name, removed]);
  expect(changes).toEqual([
    ['c', true],
    ['b', false],
  ]);
  for (let count = 0; count < 40; count++) catalog.update([pod(`p${count}`)]);
  expect([catalog.since(listed), catalog.since(99)]).toEqual([undefined, undefined]);
});
