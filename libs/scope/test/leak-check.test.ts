import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { expect, test } from 'vitest';
import { countByKind, ownServer, ownSocket } from '../src/index.js';
import { checkLeaks, testScope } from '../src/testing.js';

const QUICK = { settleMs: 30 };

test('names a scope and a resource that survived, though another ended', async () => {
  await using root = testScope();
  const earlier = root.child('plugin', 'a');
  const check = checkLeaks(root, QUICK);
  await earlier.close();
  root.child('plugin', 'b').defer(() => {}, 'stream');
  await expect(check.verify()).rejects.toThrow(
    /\n {2}test > plugin b\n {2}stream in test > plugin b/,
  );
});

test('names a file, a timer and a test scope that nothing released', async () => {
  const check = checkLeaks(undefined, QUICK);
  const file = openSync(import.meta.filename, 'r');
  const timers = [1, 2, 3].map(() => setTimeout(() => {}, 60_000));
  const scope = testScope('forgotten');
  const { message } = await check.verify().catch((error) => error);
  closeSync(file);
  timers.forEach(clearTimeout);
  await scope.close();
  expect(message).toContain('Timeout');
  expect(message).toContain('scope test forgotten');
  if (process.platform === 'linux') expect(message).toContain('leak-check.test.ts');
});

test.runIf(process.platform === 'linux')('tells an owned socket from an unowned one', async () => {
  await using scope = testScope();
  const check = checkLeaks(undefined, QUICK);
  const server = ownServer(scope, createServer());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const socket = connect(server.address().port, '127.0.0.1');
  await once(server, 'connection');
  await expect(check.verify()).rejects.toThrow('descriptor of socket:[');

  ownSocket(scope, socket);
  await checkLeaks().verify();
  expect(scope.census().descriptors).toHaveLength(3);
  socket.destroy();
  await expect.poll(() => countByKind(scope.census()).get('socket')).toBeUndefined();
});
