import { expect, test } from 'vitest';
import { ScopedMap } from '../src/index.js';
import { testScope } from '../src/testing.js';

test('an entry ends with its owner', async () => {
  await using root = testScope();
  const changes = [];
  const map = new ScopedMap((key) => changes.push(key));
  const owner = root.child('plugin');
  map.set(owner, 'gpu', 1);
  expect([...map]).toEqual([['gpu', 1]]);
  await owner.close();
  expect(map.size).toBe(0);
  expect(changes).toEqual(['gpu', 'gpu']);
});

test('a replacement closes the old holder, whose late clean-up spares the successor', async () => {
  await using root = testScope();
  const map = new ScopedMap();
  const old = root.child('plugin', 'old');
  map.set(old, 'gpu', 'old');
  let letGo;
  old.defer(() => new Promise((resolve) => (letGo = resolve)));

  const claimed = map.claim(root.child('plugin', 'new'), 'gpu', 'new');
  expect(old.aborted).toBe(true);
  await expect.poll(() => letGo).toBeDefined();
  letGo();
  await claimed;
  expect(old.census().state).toBe('closed');
  expect(map.get('gpu')).toBe('new');
});

test('the same owner changes its value, and holds one entry', async () => {
  await using root = testScope();
  const map = new ScopedMap();
  for (let value = 0; value < 100; value++) await map.claim(root, 'key', value);
  expect(map.get('key')).toBe(99);
  expect(root.census().holds).toEqual({ entry: 1 });
});

test('an owner that has closed displaces nobody', async () => {
  await using root = testScope();
  const map = new ScopedMap();
  map.set(root, 'gpu', 'live');
  const late = root.child('plugin');
  late.end();
  expect(() => map.set(late, 'gpu', 'late')).toThrow('has closed');
  expect(map.get('gpu')).toBe('live');
});

test('the entry of an owner that has ended is not handed out', async () => {
  await using root = testScope();
  const map = new ScopedMap();
  const owner = root.child('plugin');
  map.set(owner, 'gpu', 1);
  owner.end();
  expect([map.get('gpu'), map.has('gpu'), map.size, [...map]]).toEqual([undefined, false, 0, []]);
});

test('a key is held until its task has ended, and a claim waits for that', async () => {
  await using root = testScope();
  const map = new ScopedMap();
  const order = [];
  let letGo;
  const task = root.task('stop', '', async (scope) => {
    map.set(scope, 'pod', 'old');
    await new Promise((resolve) => (letGo = resolve));
    order.push('old task ended');
  });
  task.end();
  await root.sleep(0);
  expect(map.ownerOf('pod')).toBe(task);

  const heir = root.child('stop');
  const claimed = map.claim(heir, 'pod', 'new').then(() => order.push('claimed'));
  await root.sleep(0);
  letGo();
  await claimed;
  expect(order).toEqual(['old task ended', 'claimed']);
  await heir.close();
  expect(map.ownerOf('pod')).toBeUndefined();
});
