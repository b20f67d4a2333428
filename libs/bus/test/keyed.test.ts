import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { ownServer, ownSocket, systemClock } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { natsTransport } from '../src/index.js';
import { join, shareShelves, shelves } from './set-up.js';

const item = (n, letter = 'a') => ({ name: `item-${1_000 + n}`, label: letter.repeat(1_000) });

/** The broker, through a port that counts the bytes both ways. */
async function metered(scope, nats) {
  const meter = { user: nats.user, password: nats.password, bytes: 0 };
  const server = ownServer(scope, createServer());
  server.on('connection', (client) => {
    const broker = ownSocket(scope, connect(nats.port, '127.0.0.1'));
    client.pipe(broker).pipe(client);
    for (const end of [client, broker]) end.on('data', ({ length }) => (meter.bytes += length));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(meter, { port: server.address().port });
}

test('the bytes on the wire for one change do not grow with the number of entries', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const costs = async (count) => {
    await using life = scope.child('shop');
    const meter = await metered(life, nats);
    const options = { namespace: [`n${1_000 + count}`], history: undefined };
    const shop = await join(life, meter, 'shop', options);
    const store = { edition: 1, items: Array.from({ length: count }, (_, n) => item(n)) };
    // With no hint, each read is the test's own.
    const { changed } = shareShelves(life, shop, store, { hintDelayMs: () => 3_600_000 });
    await shop.flush();
    const followed = (await join(life, meter, 'customer', options)).follow(life, shelves);
    await expect.poll(() => followed.current).toBeDefined();
    const bytes = [];
    for (const change of [
      () => (store.items[3] = item(3, 'b')),
      () => (store.items.splice(2, 0, item(5_000)), item(5_000)),
      () => store.items.shift(),
      () => (store.items.unshift(...store.items.splice(5, 1)), store.items[0]),
    ]) {
      const before = meter.bytes;
      changed(change().name);
      expect(await followed.refresh()).toEqual(store);
      bytes.push(meter.bytes - before);
    }
    return bytes;
  };
  const few = await costs(10);
  expect(few[0]).toBeGreaterThan(item(0).label.length);
  expect(await costs(1_000)).toEqual(few);
});

test('only a changed entry is read and parsed, and a bad one spoils nothing', async () => {
  await using scope = testScope();
  const bus = await join(scope, await startNats(scope), 'shop');
  const store = { edition: undefined, items: [item(0), item(1)] };
  const { changed } = shareShelves(scope, bus, store);
  await using _ = checkLeaks(scope);
  await using reader = scope.child('reader');
  const followed = bus.follow(reader, shelves);
  await expect(followed.refresh()).rejects.toMatchObject({ code: 'not-ready' });
  store.edition = 1;
  const first = await followed.refresh();

  store.items[1] = item(1, 'b');
  changed();
  const second = await followed.refresh();
  expect(second).toEqual(store);
  expect(second.items[0]).toBe(first.items[0]);
  expect(first.items[1]).toEqual(item(1));
  changed();
  expect(await followed.refresh()).toBe(second);

  let reads = 0;
  store.items[0].toJSON = () => (reads++, item(0));
  store.items[1].label = 7;
  changed(item(1).name);
  await expect(followed.refresh()).rejects.toMatchObject({ code: 'invalid' });
  expect(followed.current).toBe(second);
  store.items[1].label = 'mended';
  changed(item(1).name);
  expect((await followed.refresh()).items).toEqual([item(0), store.items[1]]);
  expect(reads).toBe(0);
});

test('a keyed definition can be shared whole', async () => {
  await using scope = testScope();
  const bus = await join(scope, await startNats(scope), 'shop');
  const store = { edition: 1, items: [item(0)] };
  bus.share(scope, shelves, () => store);
  expect(await bus.fetch(shelves)).toEqual(store);
});

test('a change reaches a follower with no read, unless it is large or one was missed', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const seen = { reads: 0, dropsHints: false };
  const transport = {
    async connect(owner, options) {
      const inner = await natsTransport.connect(owner, options);
      return {
        maxPayload: inner.maxPayload,
        flush: () => inner.flush(),
        publish(subject, ...rest) {
          if (subject.includes('.snapshot.')) seen.reads++;
          inner.publish(subject, ...rest);
        },
        subscribe: (pattern, onMessage) =>
          inner.subscribe(pattern, (message) => {
            if (seen.dropsHints && pattern.includes('.changed.')) seen.dropsHints = false;
            else onMessage(message);
          }),
      };
    },
  };
  const shop = await join(scope, nats, 'shop');
  const store = { edition: 1, items: [item(0), item(1)] };
  const { changed } = shareShelves(scope, shop, store);
  await shop.flush();
  const followed = (await join(scope, nats, 'customer', { transport })).follow(scope, shelves);
  await followed.refresh();
  const readsFor = async (index, next) => {
    const before = seen.reads;
    store.items[index] = next;
    changed(next.name);
    await expect.poll(() => followed.current).toEqual(store);
    return seen.reads - before;
  };
  await readsFor(0, item(0, 'first'));

  const [untouched] = followed.current.items;
  expect(await readsFor(1, item(1, 'b'))).toBe(0);
  expect(followed.current.items[0]).toBe(untouched);
  expect(await readsFor(1, item(1, 'c'.repeat(300)))).toBe(1);
  expect(await readsFor(1, item(1, 'd'))).toBe(0);

  seen.dropsHints = true;
  store.items[0] = item(0, 'e');
  changed(item(0).name);
  await expect.poll(() => seen.dropsHints).toBe(false);
  expect(await readsFor(1, item(1, 'f'))).toBe(1);
});

test("a follower hears of a change that another's read has met first", async () => {
  await using scope = testScope();
  const bus = await join(scope, await startNats(scope), 'shop');
  const store = { edition: 1, items: [item(0)] };
  let sendHint;
  const clock = {
    ...systemClock,
    startTimer: (delayMs, fire) =>
      delayMs === 1 ? ((sendHint = fire), () => undefined) : systemClock.startTimer(delayMs, fire),
  };
  const { changed } = shareShelves(scope.child('shop', '', { clock }), bus, store, {
    hintDelayMs: () => 1,
  });
  sendHint();
  await bus.flush();
  const followed = bus.follow(scope, shelves);
  await followed.refresh();

  for (const letter of 'bc') {
    store.items[0] = item(0, letter);
    changed(item(0).name);
    expect(await bus.fetch(shelves)).toEqual(store);
    sendHint();
    await expect.poll(() => followed.current).toEqual(store);
  }
});
