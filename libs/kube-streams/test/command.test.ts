import { once } from 'node:events';
import { testScope } from '@caulk/scope/testing';
import { describe, expect, test } from 'vitest';
import { controlFrame } from '../src/spdy/frames.js';
import { channelClient, sendUpgrade, upgradeToSpdy } from './peers.js';
import { CLIENTS, MIB, startRelay, TERMINAL, V4, V5 } from './relay.js';

describe('protocols', () => {
  const OLD = ['channel.k8s.io', 'v2.channel.k8s.io', 'v3.channel.k8s.io'];
  const cases = [
    ...[...OLD, V4].map((protocol) => ['spdy', protocol]),
    ...['', ...OLD, V4, V5, 'base64.channel.k8s.io', 'v4.base64.channel.k8s.io'].map((protocol) => [
      'websocket',
      protocol,
    ]),
  ];

  test.each(cases)(
    '%s "%s" carries input, both outputs and the result',
    async (transport, protocol) => {
      for (const exitCode of [0, 7]) {
        await using scope = testScope();
        const rig = await startRelay(scope);
        const client = await CLIENTS[transport](scope, rig.port, protocol);
        client.write('typed before the command started');
        const command = await rig.command();
        await expect.poll(() => command.input).toBe('typed before the command started');
        command.client.write('stdout', Buffer.of(0, 0xff));
        command.client.write('stderr', Buffer.from('err'));
        void command.client.finish({ exitCode });
        expect(await client.closed).toBe(transport === 'websocket' ? 1000 : undefined);
        expect([client.stdout(), client.stderr()]).toEqual(['\x00\xff', 'err']);
        if (!/^v[45]/.test(protocol))
          expect(client.error()).toMatch(exitCode ? /^command terminated .* 7$/ : /^$/);
        else if (exitCode === 0)
          expect(JSON.parse(client.error())).toEqual({ metadata: {}, status: 'Success' });
        else
          expect(JSON.parse(client.error()).details.causes).toEqual([
            { reason: 'ExitCode', message: '7' },
          ]);
        expect(await rig.outcome()).toEqual({ reason: 'completed', message: '', exitCode });
      }
    },
  );

  test('WebSocket opens with an empty message, skips unknown channels, and v5 ends stdin', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { streams: TERMINAL });
    const client = await CLIENTS.websocket(scope, rig.port);
    const command = await rig.command();
    client.send(9, 'unknown');
    client.send(4, '{"width":80,');
    client.send(4, '"Height":24}');
    client.send(255, [0]);
    await expect
      .poll(() => command)
      .toMatchObject({ input: '', sawEof: true, sizes: [{ width: 80, height: 24 }] });
    expect(client.messages).toEqual([[1, '']]);
  });

  test('SPDY answers v4 to a client that offers v5, and has resize and half-close', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { streams: TERMINAL });
    const client = await CLIENTS.spdy(scope, rig.port, `${V5}, ${V4}`, [
      'error',
      'stdin',
      'stdout',
      'resize',
    ]);
    expect(client.answer).toContain(`X-Stream-Protocol-Version: ${V4}\r\n`);
    client.streams.resize.write(Buffer.from('{"Width":1,"Height":2}'));
    client.streams.stdin.end();
    const command = await rig.command();
    await expect
      .poll(() => command)
      .toMatchObject({ sawEof: true, sizes: [{ width: 1, height: 2 }] });
  });

  test.each([
    [400, ['Upgrade: SPDY/3.1']],
    [400, ['Upgrade: h2c']],
    [400, ['Upgrade: websocket']],
    [403, ['Upgrade: SPDY/3.1', `X-Stream-Protocol-Version: ${V5}`]],
  ])('an upgrade is refused with %i, before the runtime is asked: %j', async (status, headers) => {
    await using scope = testScope();
    const rig = await startRelay(scope, { locate: () => expect.unreachable() });
    sendUpgrade(scope, rig.port, headers);
    const error = await rig.outcome();
    expect(error).toMatchObject({ name: 'UpgradeError', status });
    expect('X-Accepted-Stream-Protocol-Versions' in error.headers).toBe(status === 403);
  });

  test('before v5, input that was queued at a close is still delivered', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { lingerMs: 10 } });
    const client = await CLIENTS.websocket(scope, rig.port, V4);
    for (let count = 0; count < 8; count++) client.write(Buffer.alloc(MIB, 'x'));
    client.webSocket.close();
    const command = await rig.command();
    await expect.poll(() => command.sawEof).toBe(true);
    expect(command.input.length).toBe(8 * MIB);
  });

  test('before v5, a cut ends the wait for a command whose client has closed', async () => {
    await using scope = testScope();
    const cut = new AbortController();
    const rig = await startRelay(scope, { signal: cut.signal, limits: { lingerMs: 10 } });
    const client = await rig.connect('websocket', V4);
    const command = await rig.command();
    client.webSocket.close();
    await expect.poll(() => command.sawEof).toBe(true);
    cut.abort(new Error('closed'));
    expect(await rig.outcome()).toMatchObject({ reason: 'client-closed', abandoned: 'left' });
  });
});

describe('bad input ends only its own connection', () => {
  const spdy = (bytes) => async (scope, port) =>
    (await upgradeToSpdy(scope, port, V4)).socket.write(bytes);
  const websocket = (protocol, message) => async (scope, port) =>
    (await channelClient(scope, port, protocol)).webSocket.send(message);

  test.each([
    ['SPDY version 2', spdy(Buffer.of(0x80, 2, 0, 1, 0, 0, 0, 0))],
    ['the limit is 16384', spdy(Buffer.of(0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff))],
    ['cut short', spdy(controlFrame(1, [1]))],
    ['rising odd ids', spdy(controlFrame(1, [2, 0, 0]))],
    ['not zlib', spdy(controlFrame(1, [1, 0, 0, 0, 0]))],
    ['one stream each', (scope, port) => CLIENTS.spdy(scope, port, V4, ['error', 'error'])],
    ['Max payload size', websocket(V5, Buffer.alloc(4 * MIB + 1))],
    ['not padded base64', websocket('base64.channel.k8s.io', '0!!!!')],
    ['one channel', websocket(V5, Buffer.of(255))],
  ])('%s', async (message, misbehave) => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { lingerMs: 100 } });
    const bystander = await CLIENTS.websocket(scope, rig.port);
    const command = await rig.command();
    await misbehave(scope, rig.port);
    await expect
      .poll(() => rig.relay.results)
      .toMatchObject([{ reason: 'protocol-error', message: expect.stringContaining(message) }]);
    expect(rig.relay.open()).toBe(1);
    bystander.write('still here');
    await expect.poll(() => command.input).toBe('still here');
  });

  test('pings whose answers are never read', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope);
    const { socket } = await upgradeToSpdy(scope, rig.port, V4);
    socket.pause().write(Buffer.concat(Array(1_000_000).fill(controlFrame(6, [1]))));
    expect(await rig.outcome()).toMatchObject({
      reason: 'protocol-error',
      message: expect.stringContaining('unread'),
    });
  });
});

test('a WebSocket client whose input is held back gets pongs that it did not ask for', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope, { limits: { lingerMs: 10 } });
  const client = await CLIENTS.websocket(scope, rig.port);
  (await rig.command()).client.pause();
  for (let count = 0; count < 32; count++) client.write(Buffer.alloc(MIB));
  expect(await once(client.webSocket, 'pong')).toEqual([Buffer.of()]);
});
