import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { ownServer } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { heapAfterGc, rounds, runOk, tempDir } from '@caulk/tools/lab';
import { ChannelCredentials, ServerCredentials } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { connect, hasStatus, status } from '../src/index.js';
import { EchoClient, serveEcho } from './echo.js';

async function setUp(scope) {
  const path = join(tempDir(scope), 'echo.sock');
  const server = await serveEcho(scope, path);
  return { path, server, echo: connect(scope, EchoClient, path) };
}

async function collect(stream) {
  const values = [];
  for await (const { n } of stream) values.push(n);
  return values;
}

test('makes calls of all four kinds', async () => {
  await using scope = testScope();
  const { echo } = await setUp(scope);
  await echo.ready();
  await using _ = checkLeaks(echo.scope);
  const numbers = [{ n: 1 }, { n: 2 }];
  expect(await echo.call('say', {})).toEqual({ name: 'echo' });
  expect(await collect(echo.stream('count', { upTo: 300 }))).toEqual([...Array(300).keys()]);
  expect(await echo.send('sum', numbers)).toEqual({ total: 3 });
  expect(await collect(echo.exchange('double', numbers))).toEqual([2, 4]);
});

test('works over TCP and TLS, and refuses a server that it cannot trust', async () => {
  await using scope = testScope();
  const cwd = tempDir(scope);
  const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out cert';
  await runOk(scope, 'openssl', request.split(' '), { cwd });
  const [key, cert] = ['key', 'cert'].map((file) => readFileSync(join(cwd, file)));
  const credentials = ServerCredentials.createSsl(null, [{ private_key: key, cert_chain: cert }]);
  const plain = await serveEcho(scope, '127.0.0.1:0', { name: 'plain' });
  const secure = await serveEcho(scope, '127.0.0.1:0', { name: 'secure', credentials });
  const dial = (trusted) =>
    connect(scope, EchoClient, secure.address, {
      credentials: ChannelCredentials.createSsl(trusted),
      channelOptions: { 'grpc.ssl_target_name_override': 'localhost' },
    });

  expect(await connect(scope, EchoClient, plain.address).call('say', {})).toEqual({
    name: 'plain',
  });
  await using trusting = dial(cert);
  expect(await trusting.call('say', {})).toEqual({ name: 'secure' });
  const wary = dial(null);
  await expect(wary.call('say', {})).rejects.toThrow('self-signed');
  await wary.close();
  await trusting.close();
  await expect.poll(() => secure.connections).toEqual({ accepted: 2, open: 0 });
});

test('passes on statuses, and the messages before a failure', async () => {
  await using scope = testScope();
  const { echo } = await setUp(scope);
  const failure = (method, request) => echo.call(method, request).catch((error) => error);
  expect(await failure('say', { fail: 'coded' })).toMatchObject({ code: status.NOT_FOUND });
  expect(await failure('say', { fail: true })).toMatchObject({ code: 2, details: 'plain failure' });
  expect(hasStatus(await failure('absent', {}), status.UNIMPLEMENTED)).toBe(true);
  const values = [];
  const read = async () => {
    for await (const { n } of echo.stream('count', { upTo: 50, then: 'fail' })) values.push(n);
  };
  await expect(read()).rejects.toThrow('ran dry');
  expect(values).toHaveLength(50);
});

test('a deadline and a signal each end the call on both sides', async () => {
  await using scope = testScope();
  const { echo, server } = await setUp(scope);
  await expect(echo.call('say', { hang: true }, { timeoutMs: 50 })).rejects.toThrow('DEADLINE');
  await expect.poll(() => server.seen.running).toBe(0);

  const caller = scope.child('caller');
  const call = echo.call('say', { hang: true }, { signal: caller.signal });
  await expect.poll(() => server.seen.running).toBe(1);
  caller.end(new Error('no longer needed'));
  await expect(call).rejects.toThrow('no longer needed');
  await expect.poll(() => server.seen.running).toBe(0);
});

test('closing a connection ends its running streams and its socket', async () => {
  await using scope = testScope();
  const { echo, server } = await setUp(scope);
  const streams = [
    echo.stream('count', { upTo: 0, then: 'hang' }),
    echo.exchange('double', {
      [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => {}) }),
    }),
  ];
  const reads = Promise.allSettled(streams.map(collect));
  await expect.poll(() => server.seen.running).toBe(2);
  await echo.close();
  expect((await reads).map(({ reason }) => reason.name)).toEqual(['AbortError', 'AbortError']);
  await expect.poll(() => [server.seen.running, server.connections.open]).toEqual([0, 0]);
  await expect(echo.call('say', {})).rejects.toThrow('has closed');
});

test('leaving a stream cancels it, even while a read is pending', async () => {
  await using scope = testScope();
  const { echo, server } = await setUp(scope);
  const stream = echo.stream('count', { upTo: 0, then: 'hang' });
  const pending = stream.next();
  await expect.poll(() => server.seen.running).toBe(1);
  await stream.return();
  expect(await pending).toEqual({ done: true, value: undefined });
  await expect.poll(() => server.seen.running).toBe(0);
});

test('a peer that never speaks or closes keeps no socket of ours', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'mute.sock');
  const mute = ownServer(scope, createServer({ allowHalfOpen: true, pauseOnConnect: true }));
  await once(mute.listen(path), 'listening');
  await using _ = checkLeaks();
  await using echo = connect(scope, EchoClient, path);
  const accepted = once(mute, 'connection');
  await expect(echo.ready({ timeoutMs: 200 })).rejects.toThrow(
    `no gRPC server answered at ${path}`,
  );
  await accepted;
});

test('a call reaches a peer that is back, with no wait for a backoff', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'late.sock');
  const echo = connect(scope, EchoClient, path);
  await expect(echo.call('say', {})).rejects.toThrow('UNAVAILABLE');
  await serveEcho(scope, path);
  expect(await echo.call('say', {})).toEqual({ name: 'echo' });
});

test('ready waits for a socket that appears later', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'late.sock');
  const echo = connect(scope, EchoClient, path);
  const ready = echo.ready();
  await expect(echo.ready({ timeoutMs: 30 })).rejects.toThrow('no gRPC server answered');
  await serveEcho(scope, path);
  await ready;
  expect(echo.connected).toBe(true);
});

test('a new connection reaches the new server after a socket is replaced', async () => {
  await using scope = testScope();
  const { echo, path } = await setUp(scope);
  await echo.ready();
  await serveEcho(scope, path, { name: 'successor' });
  expect(await connect(scope, EchoClient, path).call('say', {})).toEqual({ name: 'successor' });
  expect(await echo.call('say', {})).toEqual({ name: 'echo' });
});

test('odd characters in a socket path stay part of the path', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'a b%41#?é,:1.sock');
  await serveEcho(scope, path);
  expect(await connect(scope, EchoClient, path).call('say', {})).toEqual({ name: 'echo' });
});

test('connections that fail after the dial leave nothing behind', async () => {
  await using scope = testScope();
  const { server, path } = await setUp(scope);
  const channels = [];
  class WatchedClient extends EchoClient {
    constructor(...parameters) {
      super(...parameters);
      channels.push(new WeakRef(this.getChannel().internalChannel));
    }
  }
  await using _ = checkLeaks(scope);
  for (let round = 0; round < rounds(2_000); round++) {
    await using echo = connect(scope, WatchedClient, path);
    await expect(echo.call('say', { fail: true })).rejects.toThrow('plain failure');
  }
  await expect.poll(() => server.connections).toEqual({ accepted: rounds(2_000), open: 0 });
  const uncollected = async () => {
    await heapAfterGc();
    return channels.filter((channel) => channel.deref()).length;
  };
  // The last one may still be on this function's stack.
  await expect.poll(uncollected).toBeLessThanOrEqual(1);
});
