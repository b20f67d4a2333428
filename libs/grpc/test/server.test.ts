import { once } from 'node:events';
import { readdirSync, statSync } from 'node:fs';
import { connect as dial } from 'node:net';
import { join } from 'node:path';
import { ownSocket } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { connect, socketAnswers, socketIncarnation, status } from '../src/index.js';
import { EchoClient, serveEcho } from './echo.js';

test('closing ends open streams as UNAVAILABLE, and drops a client that never speaks', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'echo.sock');
  const server = await serveEcho(scope, path, { graceMs: 300 });
  const echo = connect(scope, EchoClient, path);
  const read = echo
    .stream('count', { upTo: 0, then: 'hang' })
    .next()
    .catch((error) => error);
  const mute = ownSocket(scope, dial({ path, allowHalfOpen: true }).resume());
  await expect.poll(() => [server.seen.running, server.connections.open]).toEqual([1, 2]);

  await Promise.all([server.close(), once(mute, 'end')]);
  expect(await read).toMatchObject({ code: status.UNAVAILABLE });
  await expect.poll(() => server.connections.open).toBe(0);
});

test("an old server's close spares its successor's socket", async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const path = join(directory, 'echo.sock');
  const old = await serveEcho(scope, path);
  const first = socketIncarnation(path);
  const successor = await serveEcho(scope, path, { mode: 0o600 });
  expect(socketIncarnation(path)).not.toBe(first);
  expect(statSync(path).mode & 0o777).toBe(0o600);

  await old.close();
  expect(await socketAnswers(scope, path)).toBe(true);
  await successor.close();
  expect(await socketAnswers(scope, path)).toBe(false);
  expect(readdirSync(directory)).toEqual([]);
});

test('a server that cannot listen says why, and holds nothing', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const taken = await serveEcho(scope, '127.0.0.1:0');
  await using _ = checkLeaks(scope);
  await expect(serveEcho(scope, join(directory, 'x'.repeat(100)))).rejects.toThrow('limit is 107');
  await expect(serveEcho(scope, join(directory, 'none/x.sock'))).rejects.toThrow(/ENOENT|EACCES/);
  await expect(serveEcho(scope, taken.address)).rejects.toThrow('EADDRINUSE');
  await expect(serveEcho(scope, 'nonsense')).rejects.toThrow('is not an address');
});

test('a stalled reader holds the sender back', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'echo.sock');
  const server = await serveEcho(scope, path);
  const echo = connect(scope, EchoClient, path);
  await using stream = echo.stream('count', { upTo: 10_000, padding: 65_536 });
  await stream.next();
  for (let trip = 0; trip < 50; trip++) await echo.call('say', {});
  expect(server.seen.sent).toBeLessThan(100);
});
