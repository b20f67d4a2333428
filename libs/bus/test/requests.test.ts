import { once } from 'node:events';
import { createServer } from 'node:net';
import { ownServer } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { join, order } from './set-up.js';

async function setUp(scope, handler, natsOptions) {
  const nats = await startNats(scope, natsOptions);
  const [shop, customer] = await Promise.all([
    join(scope, nats, 'shop'),
    join(scope, nats, 'customer'),
  ]);
  shop.handle(scope, order, handler);
  await shop.flush();
  return { nats, shop, customer };
}

test('answers, passes on a failure, and pages a reply past the broker limit', async () => {
  await using scope = testScope();
  const { customer } = await setUp(scope, ({ item }) => {
    if (item === 'moon') throw new Error('we have no moon');
    return item === 'all' ? 'é'.repeat(5_000_000) : `one ${item}`;
  });
  await using _ = checkLeaks(scope);
  expect(await customer.request(order, { item: 'pear', newField: 1 })).toBe('one pear');
  await expect(customer.request(order, { item: 'moon' })).rejects.toMatchObject({
    code: 'failed',
    message: 'we have no moon',
  });
  expect((await customer.request(order, { item: 'all' })) === 'é'.repeat(5_000_000)).toBe(true);
});

test('refuses a request that fails its schema, and takes one past the broker limit', async () => {
  await using scope = testScope();
  const { shop, customer } = await setUp(scope, () => 'fine');
  await expect(customer.request(order, { item: 7 })).rejects.toMatchObject({ code: 'invalid' });
  expect(shop.notices).toMatchObject([{ kind: 'invalid' }]);
  expect(await customer.request(order, { item: 'x'.repeat(3 * 2 ** 20) })).toBe('fine');
  expect(await customer.request(order, { item: 'pear' })).toBe('fine');
});

test('every size passes both ways through a broker with the least max_payload', async () => {
  await using scope = testScope();
  const echo = ({ item }) => {
    if (item === 'moon') throw new Error(`no moon: ${'é'.repeat(10_000)}`);
    return item;
  };
  const { shop, customer } = await setUp(scope, echo, { config: 'max_payload: 512' });
  await using _ = checkLeaks(scope);
  const text = Array.from({ length: 400_000 }, (_, n) => n).join();
  const items = [...Array(800).keys(), text.length].map((length) => text.slice(0, length));
  const ask = (item) => customer.request(order, { item }, { timeoutMs: 30_000 });
  const answers = await Promise.all(items.map(ask));
  expect(answers.findIndex((answer, index) => answer !== items[index])).toBe(-1);
  await expect(ask('moon')).rejects.toThrow('no moon: é');
  expect([...shop.notices, ...customer.notices]).toEqual([]);
});

test('a broker whose max_payload leaves no room for a page is refused', async () => {
  await using scope = testScope();
  const nats = await startNats(scope, { config: 'max_payload: 511' });
  await using _ = checkLeaks(scope);
  await expect(join(scope, nats, 'shop')).rejects.toThrow('raise it to 512');
});

test("the requester's deadline ends the handler too", async () => {
  await using scope = testScope();
  let ended = 0;
  const { customer } = await setUp(scope, (_, call) => call.sleep(60_000).finally(() => ended++));
  await expect(customer.request(order, { item: 'pear' }, { timeoutMs: 50 })).rejects.toMatchObject({
    code: 'timeout',
  });
  await expect.poll(() => ended).toBe(1);
});

test('a request fails at once when its owner is absent, restarts, or the broker goes', async () => {
  await using scope = testScope();
  let taken = 0;
  const { nats, customer } = await setUp(scope, (_, call) => (taken++, call.sleep(600_000)));
  const ask = (definition = order) =>
    customer.request(definition, { item: 'pear' }, { timeoutMs: 600_000 }).catch((error) => error);
  expect(await ask({ ...order, version: 2 })).toMatchObject({ message: 'shop is not running' });

  const beforeRestart = ask();
  await expect.poll(() => taken).toBe(1);
  const successor = await join(scope, nats, 'shop');
  successor.announce();
  expect(await beforeRestart).toMatchObject({ message: 'shop restarted before it answered' });

  const beforeOutage = ask();
  await expect.poll(() => taken).toBe(2);
  await nats.stop();
  expect(await beforeOutage).toMatchObject({ code: 'unavailable' });
  expect(await ask()).toMatchObject({ message: 'the broker is away' });
});

test('a wildcard in a namespace hears no other namespace', async () => {
  await using scope = testScope();
  const { nats } = await setUp(scope, () => 'mine');
  const other = await join(scope, nats, 'shop', { namespace: ['test', '*'] });
  await expect(other.request(order, { item: 'pear' })).rejects.toThrow('shop is not running');
});

test('a failed connect names its cause, keeps the password out and holds nothing', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  await using _ = checkLeaks(scope);
  const failure = (options) => join(scope, nats, 'shop', options).catch((error) => error);
  expect(await failure({ password: 'wrong' })).toMatchObject({ code: 'denied' });
  expect((await failure({ url: 'http://me:secret@127.0.0.1' })).message).not.toContain('secret');
});

test('a listener that never greets is given up, and its socket closed', async () => {
  await using scope = testScope();
  const mute = ownServer(scope, createServer());
  await once(mute.listen(0, '127.0.0.1'), 'listening');
  await using _ = checkLeaks(scope);
  await expect(join(scope, { port: mute.address().port }, 'shop')).rejects.toMatchObject({
    code: 'unavailable',
  });
});

test('closes while the broker is frozen or gone', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const [first, second] = [scope.child('client'), scope.child('client')];
  await join(first, nats, 'shop');
  const bus = await join(second, nats, 'customer');
  process.kill(nats.pid, 'SIGSTOP');
  await first.close().finally(() => process.kill(nats.pid, 'SIGCONT'));
  await nats.stop();
  await expect.poll(() => bus.connected).toBe(false);
  await second.close();
  expect([first.census().state, second.census().state]).toEqual(['closed', 'closed']);
});

test('a stand-in hands what it holds to the owner that then starts, or refuses it', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const [porter, customer, shop] = await Promise.all(
    ['porter', 'customer', 'shop'].map((name) => join(scope, nats, name)),
  );
  await using _ = checkLeaks(scope);
  await using test = scope.child('test');
  const hold = async (item) => {
    let asked;
    const arrived = new Promise((resolve) => (asked = resolve));
    const standIn = porter.standIn(test, [order], asked);
    await porter.flush();
    const answer = customer.request(order, { item });
    await arrived;
    await customer.flush();
    await porter.flush();
    return { standIn, answer };
  };

  const refused = await hold('pear');
  refused.standIn.refuse('the shop is shut');
  await expect(refused.answer).rejects.toMatchObject({
    code: 'unavailable',
    message: 'the shop is shut',
  });

  const { standIn, answer } = await hold('x'.repeat(600_000));
  shop.handle(test, order, ({ item }) => `${item.length} letters`);
  shop.announce();
  await shop.flush();
  standIn.handOver();
  expect(await answer).toBe('600000 letters');
});

test('a handler whose owner has begun to close gives no answer from what is left', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  const [shop, customer] = await Promise.all(['shop', 'customer'].map((n) => join(scope, nats, n)));
  const owner = scope.child('owner');
  shop.handle(owner, order, async () => {
    owner.end();
    return 'none in stock';
  });
  await shop.flush();
  await expect(customer.request(order, { item: 'pear' })).rejects.toMatchObject({
    code: 'unavailable',
    message: 'shop is stopping',
  });
});
