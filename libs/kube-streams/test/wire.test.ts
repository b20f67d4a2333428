import { randomBytes } from 'node:crypto';
import { testScope } from '@caulk/scope/testing';
import { expect, test, vi } from 'vitest';
import { acceptCommand } from '../src/index.js';
import { channelClient, serveUpgrades } from './peers.js';
import { MIB, PIPES, V4 } from './relay.js';

/** A client of a server that hands each command to `serve`. */
async function served(scope, serve) {
  const server = await serveUpgrades(scope, async (task, upgrade) => {
    const command = await acceptCommand(task, upgrade, PIPES);
    serve(command, upgrade.socket);
    await command.ended;
  });
  return channelClient(scope, server.port, V4);
}

test('the messages of one turn leave in one write', async () => {
  await using scope = testScope();
  let write;
  const client = await served(scope, (command, socket) => {
    write = vi.spyOn(socket, 'write');
    for (let count = 0; count < 4; count++) command.write('stdout', Buffer.alloc(32 * 1024, 'x'));
  });
  await expect.poll(() => client.text(1).length).toBe(128 * 1024);
  expect(write).toHaveBeenCalledOnce();
});

test('messages of every length of header arrive whole, across buffers and writes', async () => {
  await using scope = testScope();
  const chunks = [1, 124, 125, 126, 5_000, 32_768, 32_769, MIB, 3].map((size) => randomBytes(size));
  const failure = 'x'.repeat(200_000);
  const client = await served(scope, (command) => {
    for (const chunk of chunks) command.write('stdout', chunk);
    void command.finish({ failure });
  });
  expect(await client.closed).toBe(1000);
  expect(Buffer.from(client.text(1), 'latin1').equals(Buffer.concat(chunks))).toBe(true);
  expect(JSON.parse(client.text(3)).message).toBe(failure);
});

test('the answer to input is sent, though a close came in the same read', async () => {
  await using scope = testScope();
  const client = await served(scope, (command) => {
    command.listen({ stdin: (bytes) => command.write('stdout', bytes) });
  });
  client.socket.cork();
  client.send(0, 'last');
  client.webSocket.close();
  client.socket.uncork();
  await client.closed;
  expect(client.text(1)).toBe('last');
});
