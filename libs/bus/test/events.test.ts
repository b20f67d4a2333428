import { testScope } from '@caulk/scope/testing';
import { startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import * as z from 'zod';
import { defineEvent } from '../src/index.js';
import { join, sold } from './set-up.js';

const kept = async (bus, options) => (await bus.history(options)).map(({ payload }) => payload.n);

test('a bad event is reported and dropped, and one with more fields is accepted', async () => {
  await using scope = testScope();
  const bus = await join(scope, await startNats(scope), 'shop');
  const heard = [];
  bus.subscribe(scope, sold, (payload) => heard.push(payload));
  bus.publish(sold, { n: 'one' });
  bus.publish(sold, { n: 2, fromALaterRelease: true });
  await expect.poll(() => heard).toEqual([{ n: 2 }]);
  expect(bus.notices).toMatchObject([{ kind: 'invalid' }]);
});

test('the history outlives the broker, and keeps within its size', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const bus = await join(scope, nats, 'shop', {
    history: { maxBytes: 50_000, maxAgeMs: 3_600_000 },
  });
  expect(await kept(bus)).toEqual([]);
  for (let n = 1; n <= 1_000; n++) bus.publish(sold, { n });
  await expect.poll(async () => (await kept(bus)).at(-1)).toBe(1_000);
  const before = await kept(bus);
  expect(before.length).toBeGreaterThan(100);
  expect(before.length).toBeLessThan(500);
  expect(await kept(bus, { since: new Date(Date.now() + 60_000) })).toEqual([]);

  await nats.stop();
  await nats.start();
  expect(await kept(await join(scope, nats, 'reader', { history: undefined }))).toEqual(before);
});

test('the newest thousand events of an outage reach a broker that lost its store', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const bus = await join(scope, nats, 'shop');
  await nats.stop();
  await expect.poll(() => bus.connected).toBe(false);
  for (let n = 0; n < 1_005; n++) bus.publish(sold, { n });
  expect(bus.notices.filter(({ kind }) => kind === 'dropped')).toHaveLength(5);
  await nats.start({ wipeStore: true });
  await expect.poll(() => kept(bus)).toEqual([...Array(1_005).keys()].slice(5));
});

test('an event past the broker limit has its long texts cut, and is dropped only if that fails', async () => {
  await using scope = testScope();
  const bus = await join(scope, await startNats(scope, { config: 'max_payload: 1024' }), 'shop');
  const payload = z.object({ id: z.hex(), message: z.string(), list: z.array(z.int()) });
  const said = defineEvent({ owner: 'shop', name: 'said', payload });
  const small = { id: 'a'.repeat(256), message: '', list: [] };
  bus.publish(said, { ...small, message: `start ${'x'.repeat(2 ** 21)} end` });
  await bus.flush();
  expect(bus.notices).toEqual([]);

  bus.publish(said, { ...small, id: 'a'.repeat(2_000) });
  bus.publish(said, { ...small, list: Array(1_000).fill(1) });
  expect(bus.notices).toMatchObject([{ kind: 'dropped' }, { kind: 'dropped' }]);
  const message = expect.stringMatching(/^start x+ \[\d+ characters left out\] x+ end$/);
  await expect.poll(() => bus.history()).toMatchObject([{ payload: { ...small, message } }]);
});

test('services that start together all find that they have a history', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  for (let node = 0; node < 300; node++) {
    await using life = scope.child('node');
    const options = { namespace: [`node-${node}`] };
    const buses = await Promise.all([...'abcdef'].map((name) => join(life, nats, name, options)));
    expect(buses.flatMap(({ notices }) => notices)).toEqual([]);
  }
});
