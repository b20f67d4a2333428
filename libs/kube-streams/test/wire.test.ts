import { randomBytes } from 'node:crypto';
import { testScope } from '@caulk/scope/testing';
import { expect, test, vi } from 'vitest';
import { acceptCommand } from '../src/index.js';
import { mask } from '../src/wire/masking.js';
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

test('masking by words equals masking by bytes, at every alignment and length', () => {
  const key = Buffer.of(0x81, 0x02, 0xf3, 0x94);
  for (let offset = 0; offset < 4; offset++) {
    for (let length = 0; length < 20; length++) {
      const source = randomBytes(length);
      const [output, expected] = [new Uint8Array(32), new Uint8Array(32)];
      mask(source, key, output, offset, length);
      source.forEach((byte, at) => (expected[offset + at] = byte ^ key[at % 4]));
      expect(output).toEqual(expected);
    }
  }
});
