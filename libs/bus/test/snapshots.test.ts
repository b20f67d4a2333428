import { testScope } from '@caulk/scope/testing';
import { startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { join, stock } from './set-up.js';

test('a follower that starts first waits through "not ready", then sees states in order', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const seen = [];
  const followed = (await join(scope, nats, 'customer')).follow(scope, stock, (items) =>
    seen.push(items.length),
  );
  await expect.poll(() => followed.failure?.code).toBe('unavailable');

  let items = undefined;
  const shop = await join(scope, nats, 'shop');
  const shared = shop.share(scope, stock, () => items);
  await expect.poll(() => followed.failure?.code).toBe('not-ready');
  expect(followed.current).toBeUndefined();

  for (let count = 1; count <= 200; count++) {
    items = Array(count).fill('pear');
    shared.changed();
    await Promise.all([shop.flush(), count % 7 === 0 && followed.refresh()]);
  }
  await expect.poll(() => seen.at(-1)).toBe(200);
  expect(seen).toEqual([...new Set(seen)].sort((a, b) => a - b));
});

test('a change made while the broker was away arrives, and so does a new owner', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const life = scope.child('shop');
  let items = ['pear'];
  const shop = await join(life, nats, 'shop');
  const shared = shop.share(life, stock, () => items);
  const followed = (await join(scope, nats, 'customer')).follow(scope, stock);
  await expect.poll(() => followed.current).toEqual(['pear']);

  await nats.stop();
  await expect.poll(() => shop.connected).toBe(false);
  items = ['plum'];
  shared.changed();
  await nats.start({ wipeStore: true });
  await expect.poll(() => followed.current).toEqual(['plum']);

  await life.close();
  await expect(followed.refresh()).rejects.toThrow('shop is not running');
  expect(followed.current).toEqual(['plum']);
  (await join(scope, nats, 'shop')).share(scope, stock, () => ['fig']);
  await expect.poll(() => followed.current).toEqual(['fig']);
});

test('an unchanged state is not sent again', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  let reads = 0;
  const bus = await join(scope, nats, 'shop');
  bus.share(scope, stock, () => [`read ${++reads}`]);
  const followed = bus.follow(scope, stock);
  expect([await followed.refresh(), await followed.refresh()]).toEqual([['read 1'], ['read 1']]);
});

test('a delayed hint gathers changes, and a refresh does not wait for it', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const bus = await join(scope, nats, 'shop');
  let items = ['pear'];
  const shared = bus.share(scope, stock, () => items, { hintDelayMs: () => 3_600_000 });
  const seen = [];
  const followed = bus.follow(scope, stock, ([item]) => seen.push(item));
  await expect.poll(() => seen).toEqual(['pear']);

  for (const item of ['plum', 'fig', 'date']) {
    items = [item];
    shared.changed();
    await bus.fetch(stock);
  }
  expect(await followed.refresh()).toEqual(['date']);
  expect(seen).toEqual(['pear', 'date']);
});
