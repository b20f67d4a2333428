import { Scope } from '@caulk/scope';
import { expect, test } from 'vitest';
import { connectBus } from '../src/index.js';
import { memoryTransport, seeded, virtualClock } from './memory-transport.js';
import { order, shareShelves, shelves } from './set-up.js';

const SEEDS = Array.from({ length: 20 }, (_, index) => index + 1);

function world(seed) {
  const random = seeded(seed);
  const clock = virtualClock();
  const transport = memoryTransport(clock, random);
  const problems = [];
  const scope = Scope.root('test', '', { clock, onError: (error) => problems.push(error) });
  const onNotice = (notice) => problems.push(notice);
  const join = (owner, name) =>
    connectBus(owner, { url: '', name, namespace: ['test'], transport, onNotice });
  const below = (limit) => Math.floor(random() * limit);
  return { scope, clock, transport, problems, join, below };
}

test.each(SEEDS)(
  'seed %i: followers see only true states, in order, and converge',
  async (seed) => {
    const { scope: root, clock, transport, problems, join, below } = world(seed);
    await using scope = root;
    const store = { edition: 0, items: [] };
    const editions = [structuredClone(store)];
    let life, shared;
    const startShop = async () => {
      await life?.close();
      life = scope.child('shop');
      const shop = await join(life, 'shop');
      shared = shareShelves(life, shop, store, below(2) ? { hintDelayMs: () => 30 } : {});
      shop.announce();
    };
    await startShop();
    const followers = [];
    for (const name of ['a', 'b', 'c']) {
      const seen = [];
      const followed = (await join(scope, name)).follow(scope, shelves, (state) =>
        seen.push(state),
      );
      followers.push({ seen, followed });
    }

    transport.faults = 0.03;
    for (let step = 0; step < 200; step++) {
      // Few names, so that they come back. One is empty, and one is special to objects.
      const name = ['', '__proto__', '"\n', ...'abcdefg'][below(10)];
      const at = store.items.findIndex((item) => item.name === name);
      const fresh = { name, label: 'é'.repeat(below(3) * 100) };
      const action = at < 0 ? 'add' : ['change', 'remove', 'move', 'nothing'][below(4)];
      if (action === 'change') store.items[at] = fresh;
      const [taken = fresh] = ['remove', 'move'].includes(action) ? store.items.splice(at, 1) : [];
      if (['add', 'move'].includes(action)) {
        store.items.splice(below(store.items.length + 1), 0, taken);
      }
      // Only at times, or it would hide a change to the list that makes no revision.
      if (below(2)) store.edition++;
      editions.push(structuredClone(store));
      shared.changed(below(10) ? name : undefined);
      if (below(40) === 0) await startShop();
      if (below(2)) await clock.advance(below(5) ? below(100) : below(6_000));
      if (step % 50 < 49) continue;
      transport.faults = 0;
      await clock.advance(45_000);
      for (const { followed } of followers) expect(followed.current).toEqual(store);
      transport.faults = 0.03;
    }

    const texts = editions.map(({ edition, items }) => JSON.stringify([edition, items]));
    for (const { seen } of followers) {
      expect(seen.length).toBeGreaterThan(5);
      let at = 0;
      for (const { edition, items } of seen) {
        at = texts.indexOf(JSON.stringify([edition, items]), at);
        expect(at).not.toBe(-1);
      }
    }
    expect(problems).toEqual([]);
  },
);

test.each(SEEDS)('seed %i: a request in pages gets a true answer, or an error', async (seed) => {
  const { scope: root, clock, transport, problems, join, below } = world(seed);
  await using scope = root;
  const answers = new Map();
  let handled = 0;
  (await join(scope, 'shop')).handle(scope, order, ({ item }) => {
    // Two answers to one request differ on every page.
    const answer = String(++handled % 10).repeat(1_000) + item;
    answers.get(item).push(answer);
    return answer;
  });
  const customer = await join(scope, 'customer');
  const idle = scope.census();
  transport.faults = 0.1;
  const outcomes = Array.from({ length: 40 }, async (_, n) => {
    const item = `${n}:${Array.from({ length: below(2) * 300 }, () => below(1_000)).join()}`;
    answers.set(item, []);
    return customer.request(order, { item }).then(
      (answer) => (answers.get(item).includes(answer) ? 'true' : 'wrong'),
      ({ code }) => (['timeout', 'unavailable'].includes(code) ? 'lost' : code),
    );
  });
  await clock.advance(11_000);
  expect(new Set(await Promise.all(outcomes))).toEqual(new Set(['true', 'lost']));
  const shape = ({ kind, holds, children }) => [kind, holds, children.map(shape)];
  expect(shape(scope.census())).toEqual(shape(idle));
  expect(problems).toEqual([]);
});

test('a change that the owner never tells reaches its followers all the same', async () => {
  const { scope: root, clock, join } = world(1);
  await using scope = root;
  const store = { edition: 0, items: [{ name: 'pear', label: 'old' }] };
  const bus = await join(scope, 'shop');
  shareShelves(scope, bus, store);
  const followed = bus.follow(scope, shelves);
  await clock.advance(1_000);
  store.items[0].label = 'new';
  await clock.advance(1_000);
  expect(followed.current.items[0].label).toBe('old');
  await clock.advance(60_000);
  expect(followed.current).toEqual(store);
});
