import { EventEmitter } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { getOverHttp1 } from '../src/http1.js';
import { REPLIES } from './endpoints.js';

/** Gives the reply in pieces through one buffer, as a probe's socket does. */
async function read(scope, reply, size) {
  const socket = Object.assign(new EventEmitter(), { write: () => true });
  const outcome = getOverHttp1(scope, socket, { target: '/', headers: [] })
    .then(async ({ status, readBody }) => `${status} ${await readBody()}`)
    .catch(({ message }) => message);
  const buffer = Buffer.alloc(size);
  for (let at = 0; at < reply.length; at += size) {
    socket.emit('data', buffer.subarray(0, buffer.write(reply.slice(at, at + size))));
    buffer.fill(0);
    await nextTurn();
  }
  socket.emit('close');
  return outcome;
}

test('a reply means the same wherever the network cuts it', async () => {
  await using scope = testScope();
  for (const [, name, reply] of REPLIES) {
    expect(await read(scope, reply, 1), name).toBe(await read(scope, reply, reply.length));
  }
  const chunks =
    'HTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n1\r\nt\r\n0\r\n\r\n';
  expect(await read(scope, chunks, 3)).toBe('503 not');
});
