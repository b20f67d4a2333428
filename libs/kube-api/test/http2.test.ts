import { once } from 'node:events';
import { constants } from 'node:http2';
import { text } from 'node:stream/consumers';
import { countByKind } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { heapAfterGc, rounds, tcpSockets } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { startLink } from './relay.js';
import { faultyServer, manualClock } from './server.js';

const answer = ({ request, response }) =>
  request.url === '/watch' ? response.write('a') : response.end('1');

/** Those that a process still holds, by the kernel's word. */
const connectionsTo = (port) =>
  tcpSockets().filter(({ remotePort, inode }) => remotePort === port && inode !== '0').length;

test('watches past the limit of streams get more connections, which go with them', async () => {
  await using scope = testScope();
  const settings = { maxConcurrentStreams: 30 };
  const { client, seen, server } = await faultyServer(scope, answer, undefined, { settings });
  const [few, many] = [scope.child('few'), scope.child('many')];
  const watch = (owner, length) =>
    Promise.all(Array.from({ length }, () => client.stream(owner, '/watch')));
  await watch(few, 20);
  expect(seen.accepted).toBe(1);
  await watch(many, 40);
  expect(seen).toMatchObject({ accepted: 3, unfinished: 60 });

  // Calls need no new connection, however many watches wait for one.
  server.maxConnections = 3;
  await expect(watch(many, 1)).rejects.toThrow('cannot reach');
  expect(await client.get(scope, '/', { urgent: true })).toBe(1);
  await many.close();
  await expect.poll(() => seen).toMatchObject({ open: 1, unfinished: 20 });
});

test('after a GOAWAY a watch goes on, and a call that crossed it is sent again', async () => {
  await using scope = testScope();
  const watches = [];
  const { client, seen } = await faultyServer(scope, ({ request, response }) => {
    if (request.url === '/watch') watches.push(response.writeHead(200));
    else response.end('1');
  });
  const watch = text(await client.stream(scope, '/watch'));
  const { session, id } = watches[0].stream;
  const crossing = client.create(scope, '/', {});
  session.goaway(constants.NGHTTP2_NO_ERROR, id);
  expect(await crossing).toBe(1);
  expect(seen).toMatchObject({ accepted: 2, open: 2, requests: { length: 2 } });
  watches[0].end('whole');
  expect(await watch).toBe('whole');
  await expect.poll(() => seen.open).toBe(1);
});

test('a connection ends with its last stream after a GOAWAY, though the server never hangs up', async () => {
  await using scope = testScope();
  let link;
  const cluster = async (port) => {
    link = await startLink(scope, port);
    return { server: `https://127.0.0.1:${link.port}` };
  };
  const leave = ({ request: { stream }, response }) => {
    stream.session.goaway();
    response.write('a');
  };
  const { client, owner } = await faultyServer(scope, leave, undefined, { cluster });
  const watcher = scope.child('watcher');
  await once(await client.stream(watcher, '/watch'), 'data');
  link.cut();
  await watcher.close();
  await expect.poll(() => countByKind(owner.census()).get('socket')).toBeUndefined();
});

test('a server that refuses every stream fails the call after a few tries', async () => {
  await using scope = testScope();
  const { client, seen } = await faultyServer(scope, ({ request }) =>
    request.stream.close(constants.NGHTTP2_REFUSED_STREAM),
  );
  await expect(client.get(scope, '/')).rejects.toThrow('refused the stream');
  expect(seen.requests).toHaveLength(5);
});

test('pings keep a quiet connection, and find one that has died without a word', async () => {
  await using scope = testScope();
  let link;
  const cluster = async (port) => {
    link = await startLink(scope, port);
    return { server: `https://127.0.0.1:${link.port}` };
  };
  const clock = manualClock();
  const { client, seen, server, owner } = await faultyServer(scope, answer, undefined, {
    cluster,
    clock,
  });
  let pings = 0;
  server.on('session', (session) => session.on('ping', () => pings++));
  let ended = false;
  const watch = text(await client.stream(scope, '/watch'))
    .catch(() => undefined)
    .then(() => (ended = true));
  for (const count of [1, 2]) {
    clock.advance(30_000);
    await expect.poll(() => pings).toBe(count);
    // Its answer comes after the ping's.
    await client.get(scope, '/');
  }
  expect([ended, seen.accepted]).toEqual([false, 1]);

  link.cut();
  await expect(client.get(scope, '/', { timeoutMs: 50 })).rejects.toThrow('did not answer');
  clock.advance(15_000);
  await watch;
  expect(await client.get(scope, '/')).toBe(1);
  expect([seen.accepted, countByKind(owner.census()).get('api-connection')]).toEqual([2, 1]);
});

test('calls keep to the rate after a burst, an urgent one does not, and each is told of', async () => {
  await using scope = testScope();
  const outcomes = [];
  const clientOptions = {
    rate: { perSecond: 10, burst: 3 },
    onRequest: (outcome) => outcomes.push(outcome),
  };
  const { client, seen } = await faultyServer(scope, answer, undefined, { clientOptions });
  const began = performance.now();
  const calls = Promise.all(Array.from({ length: 9 }, () => client.get(scope, '/')));
  await client.get(scope, '/?urgent', { urgent: true });
  await calls;
  expect(seen.requests.findIndex(({ query }) => query.has('urgent'))).toBeLessThan(4);
  expect(seen.requests.at(-1).at - began).toBeGreaterThan(590);
  expect(outcomes).toEqual(
    Array(10).fill(expect.objectContaining({ kind: 'call', method: 'GET', status: 200 })),
  );
});

test.runIf(process.platform === 'linux')(
  'calls and watches that are cut at any moment leave nothing',
  async () => {
    await using scope = testScope();
    const { client, seen, owner, server } = await faultyServer(
      scope,
      ({ request, response, count }) => {
        // Not from inside the parser, which Node's server survives no better than its client.
        const { session } = request.stream;
        if (count % 97 === 0) setImmediate(() => session.close());
        if (count % 101 === 0) setImmediate(() => session.destroy());
        else answer({ request, response });
      },
    );
    const churn = async (count) => {
      for (let round = 0; round < count; round++) {
        await using callers = scope.child('callers');
        const calls = [1, 2, 3, 4].flatMap(() => [
          client.stream(callers, '/watch'),
          client.create(callers, '/', {}),
        ]);
        const settled = Promise.allSettled(calls);
        await calls[round % calls.length].catch(() => undefined);
        if (round % 20 === 0) client.reconnect();
        await callers.close();
        await settled;
      }
      seen.requests.length = 0;
      client.reconnect();
      // Not the server's count, as Node's own server can miss the end of a connection that it is leaving.
      await expect.poll(() => connectionsTo(server.address().port)).toBe(0);
      return heapAfterGc();
    };
    const before = await churn(rounds(1_000));
    expect((await churn(rounds(2_000))) - before).toBeLessThan(1_000_000);
    expect(seen.accepted).toBeGreaterThan(15);
    expect([...countByKind(owner.census()).keys()].sort()).toEqual(['api-connections', 'client']);
  },
);

test.runIf(process.platform === 'linux')(
  'a connection that is dropped as an answer arrives ends only once the parser has returned',
  async () => {
    await using scope = testScope();
    const { client, seen, server } = await faultyServer(scope, answer);
    await client.stream(scope, '/watch');
    expect(await client.get(scope, '/')).toBe(1);
    client.reconnect();
    // Promises and ticks all run before the parser returns.
    for (let tick = 0; tick < 20; tick++) await new Promise((resolve) => process.nextTick(resolve));
    expect(connectionsTo(server.address().port)).toBe(1);
    await expect.poll(() => seen).toMatchObject({ open: 0, unfinished: 0 });
  },
);
