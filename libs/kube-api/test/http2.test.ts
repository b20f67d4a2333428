import { constants } from 'node:http2';
import { text } from 'node:stream/consumers';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { startLink } from './relay.js';
import { fastClock, faultyServer } from './server.js';

const answer = ({ request, response }) =>
  request.url === '/watch' ? response.write('a') : response.end('1');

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
  server.close();
  await expect(watch(many, 1)).rejects.toThrow('ECONNREFUSED');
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
  const options = { cluster, clock: fastClock(40) };
  const { client, seen, server } = await faultyServer(scope, answer, undefined, options);
  let pings = 0;
  server.on('session', (session) => session.on('ping', () => pings++));
  let ended = false;
  const watch = text(await client.stream(scope, '/watch'))
    .catch(() => undefined)
    .then(() => (ended = true));
  await expect.poll(() => pings).toBeGreaterThan(1);
  expect(ended).toBe(false);

  link.cut();
  await expect(client.get(scope, '/')).rejects.toThrow('did not answer a ping');
  await watch;
  expect(await client.get(scope, '/')).toBe(1);
  await expect.poll(() => seen).toMatchObject({ accepted: 2, open: 1 });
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
