import { once } from 'node:events';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { describe, expect, test } from 'vitest';
import { acceptCommand, relayCommand } from '../src/index.js';
import { controlFrame } from '../src/spdy/frames.js';
import {
  channelClient,
  sendUpgrade,
  serveUpgrades,
  spdyClient,
  untilSteady,
  upgradeToSpdy,
} from './peers.js';

const V4 = 'v4.channel.k8s.io';
const V5 = 'v5.channel.k8s.io';
const PIPES = { stdin: true, stdout: true, stderr: true, tty: false };
const TERMINAL = { stdin: true, stdout: true, stderr: false, tty: true };
const MIB = 1024 * 1024;

/** A relay in front of a runtime whose commands the test plays, faults included. */
async function startRelay(scope, { streams = PIPES, ...options } = {}) {
  const commands = [];
  const clients = [];
  const runtime = await serveUpgrades(scope, async (task, upgrade) => {
    const client = await acceptCommand(task, upgrade, options.runtimeStreams ?? streams);
    const command = {
      client,
      socket: upgrade.socket,
      input: '',
      sawEof: false,
      sizes: [],
      drain: () => undefined,
    };
    client.listen({
      stdin: (bytes) => (command.input += bytes),
      stdinEnd: () => (command.sawEof = true),
      resize: (size) => command.sizes.push(size),
      drain: () => command.drain(),
    });
    commands.push(command);
    await client.ended;
  });
  const relay = await serveUpgrades(scope, (task, upgrade) =>
    relayCommand(task, upgrade, { streams, locate: async () => runtime.url, ...options }),
  );
  const leaks = checkLeaks(relay.scope);
  return {
    relay,
    runtime,
    port: relay.port,
    async connect(transport, ...args) {
      clients.push(await CLIENTS[transport](scope, relay.port, ...args));
      return clients.at(-1);
    },
    async command(index = 0) {
      await expect.poll(() => commands[index]).toBeDefined();
      return commands[index];
    },
    /** How the relay ended, once both of its connections have closed and it holds nothing. */
    async outcome() {
      await expect.poll(() => relay.results).toHaveLength(1);
      await expect.poll(() => relay.open() + runtime.open()).toBe(0);
      // A stalled test client has a timer of its own, until it reads the close.
      for (const client of clients.splice(0)) client.read();
      if (!relay.scope.aborted) await leaks.verify();
      return relay.results[0];
    },
  };
}

/** Writes output for as long as it is taken, up to `total` bytes, and then exits. */
function flood(command, total = Infinity) {
  const progress = { sent: 0 };
  const chunk = Buffer.alloc(32 * 1024, 'x');
  let gone = false;
  void command.client.ended.then(() => (gone = true));
  command.drain = () => {
    for (let room = true; room && !gone && progress.sent < total; progress.sent += chunk.length) {
      room = command.client.write('stdout', chunk);
      if (command.socket.writableEnded || command.socket.destroyed) return;
    }
    if (progress.sent >= total) void command.client.finish({ exitCode: 0 });
  };
  command.drain();
  return progress;
}

const CLIENTS = {
  async websocket(scope, port, protocol = V5, options = {}) {
    const client = await channelClient(scope, port, protocol, options);
    return {
      ...client,
      write: (bytes) => client.send(0, bytes),
      stdout: () => client.text(1),
      stderr: () => client.text(2),
      error: () => client.text(3),
      stall: () => client.webSocket.pause(),
      read: () => client.webSocket.resume(),
    };
  },
  async spdy(scope, port, protocol = V4, types = ['error', 'stdin', 'stdout', 'stderr']) {
    const client = await spdyClient(scope, port, protocol);
    const streams = Object.fromEntries(
      types.map((streamtype) => [streamtype, client.open({ streamtype })]),
    );
    return {
      ...client,
      streams,
      write: (bytes) => streams.stdin.write(Buffer.from(bytes)),
      stdout: () => streams.stdout.text,
      stderr: () => streams.stderr.text,
      error: () => streams.error.text,
      stall: () => client.socket.pause(),
      read: () => client.socket.resume(),
    };
  },
};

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
});

describe.each(Object.keys(CLIENTS))('teardown over %s', (transport) => {
  const failureOf = async (client) => {
    expect(await client.closed).toBe(transport === 'websocket' ? 1000 : undefined);
    const status = JSON.parse(client.error());
    expect(status.status).toBe('Failure');
    return status.message;
  };

  test('command ends: a reader that stalls, and still types, gets all output and then the Status', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { lingerMs: 10 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    client.stall();
    flood(command, MIB / 2);
    await expect.poll(rig.runtime.open).toBe(0);
    await scope.sleep(100);
    client.write('this would draw a reset from a closed socket');
    await scope.sleep(50);
    client.read();
    await client.closed;
    expect(client.stdout().length).toBe(MIB / 2);
    expect(JSON.parse(client.error()).status).toBe('Success');
    expect(await rig.outcome()).toMatchObject({ reason: 'completed' });
  });

  test('command ends: a client that never closes is dropped at the deadline', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { stallTimeoutMs: 1_000 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    client.stall();
    void command.client.finish({ exitCode: 0 });
    expect(await rig.outcome()).toMatchObject({ reason: 'completed' });
  });

  test('client gone (the lingering streams fault): the command gets its input and EOF, and both sides close', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope);
    const client = await rig.connect(transport);
    const command = await rig.command();
    client.write('last words');
    await expect.poll(() => command.input).toBe('last words');
    client.socket.resetAndDestroy();
    expect(await rig.outcome()).toMatchObject({
      reason: 'client-gone',
      abandoned: 'left',
    });
    expect(command.sawEof).toBe(true);
  });

  test('client gone: a command that ends at its EOF is told from one that is left', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { lingerMs: 30_000 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    client.socket.destroy();
    await expect.poll(() => command.sawEof).toBe(true);
    void command.client.finish({ exitCode: 0 });
    expect(await rig.outcome()).toMatchObject({ abandoned: 'ended' });
  });

  test('client gone while its input is held back: it is still noticed', async () => {
    await using scope = testScope();
    const traffic = { bytesIn: 0, bytesOut: 0 };
    const rig = await startRelay(scope, { traffic });
    const client = await rig.connect(transport);
    const command = await rig.command();
    command.client.pause();
    for (let count = 0; count < 48; count++) client.write(Buffer.alloc(MIB));
    expect(await untilSteady(scope, () => traffic.bytesIn)).toBeLessThan(24 * MIB);
    client.socket.destroy();
    await expect
      .poll(() => rig.relay.results)
      .toMatchObject([{ reason: 'client-gone', abandoned: 'left' }]);
    command.client.resume();
    await rig.outcome();
  });

  test('client silent: it is pinged, then dropped', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { stallTimeoutMs: 800 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    await scope.sleep(1_200);
    expect(rig.relay.open()).toBe(1);
    client.stall();
    expect(await rig.outcome()).toMatchObject({ reason: 'client-silent' });
    expect(command.sawEof).toBe(true);
  });

  test('runtime gone, no Status: one Failure after the output', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope);
    const client = await rig.connect(transport);
    const command = await rig.command();
    command.client.write('stdout', Buffer.from('half'));
    await expect.poll(client.stdout).toBe('half');
    command.socket.destroy();
    expect(await failureOf(client)).toContain('runtime closed the stream');
    expect(await rig.outcome()).toMatchObject({ reason: 'runtime-gone' });
  });

  test('command ends while input still flows: the Status is read, though a write fails first', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope);
    const client = await rig.connect(transport);
    const command = await rig.command();
    command.client.pause();
    for (let count = 0; count < 16; count++) client.write(Buffer.alloc(MIB));
    await untilSteady(scope, () => rig.relay.sockets[0].bytesRead);
    // As containerd does: outright, with input unread, which sends a reset.
    void command.client.finish({ exitCode: 3 });
    command.socket.once('finish', () => command.socket.destroy());
    expect(await rig.outcome()).toMatchObject({ reason: 'completed', exitCode: 3 });
  });

  test('runtime refuses the dial: a Failure that says so', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { locate: async () => 'https://127.0.0.1/exec' });
    expect(await failureOf(await rig.connect(transport))).toContain(
      "turn off the runtime's TLS streaming",
    );
    expect(await rig.outcome()).toMatchObject({ reason: 'runtime-gone' });
  });

  test('idle limit: payload defers it, and pings do not', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { idleTimeoutMs: 1_000 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    const stopPinging = scope.every(50, () =>
      client.webSocket ? client.webSocket.ping() : client.wire.probes.ping(),
    );
    const stopTyping = scope.every(50, () => client.write('x'));
    await scope.sleep(1_300);
    expect(client.error().trim()).toBe('');
    stopTyping();
    expect(await failureOf(client)).toContain('carried no data for 1 s');
    stopPinging();
    expect(await rig.outcome()).toMatchObject({ reason: 'idle' });
    expect(command.sawEof).toBe(true);
  });

  test('shutdown: a Failure for the client, and EOF for the command', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope);
    const client = await rig.connect(transport);
    const command = await rig.command();
    client.write('x');
    await expect.poll(() => command.input).toBe('x');
    await rig.relay.scope.close();
    expect(await failureOf(client)).toContain('shutting down');
    expect(await rig.outcome()).toMatchObject({ reason: 'shutdown' });
    expect(command.sawEof).toBe(true);
  });

  test("a cut: the client gets the caller's reason", async () => {
    await using scope = testScope();
    const cut = new AbortController();
    const rig = await startRelay(scope, { signal: cut.signal });
    const client = await rig.connect(transport);
    await rig.command();
    cut.abort(new Error('the pod has stopped'));
    expect(await failureOf(client)).toBe('the pod has stopped');
    expect(await rig.outcome()).toMatchObject({ reason: 'cut' });
  });

  test.each([
    ['exec', { limits: { stallTimeoutMs: 1_500 } }],
    ['attach', { attach: true, limits: { blockingStallTimeoutMs: 1_500 } }],
  ])(
    '%s reader stalls: the source is held back, and then the stream fails',
    async (_kind, options) => {
      await using scope = testScope();
      const traffic = { bytesIn: 0, bytesOut: 0 };
      const rig = await startRelay(scope, { ...options, traffic });
      const client = await rig.connect(transport);
      const command = await rig.command();
      client.stall();
      flood(command);
      expect(await rig.outcome()).toMatchObject({ reason: 'client-stalled' });
      expect(traffic.bytesOut).toBeLessThan(24 * MIB);
      const code = await client.closed;
      // Either is an error to a client: an abnormal close, or an error stream that is not a Success.
      expect(code === 1006 || /^ $|"Failure"/.test(client.error())).toBe(true);
    },
  );
});

describe('teardown during setup', () => {
  test('client gone: the call to the runtime is cancelled, and nothing is dialled', async () => {
    await using scope = testScope();
    let asking;
    const rig = await startRelay(scope, {
      locate: (call) => ((asking = call), new Promise(() => undefined)),
    });
    const socket = sendUpgrade(scope, rig.port, [
      'Upgrade: SPDY/3.1',
      `X-Stream-Protocol-Version: ${V4}`,
    ]);
    await expect.poll(() => asking).toBeDefined();
    socket.destroy();
    expect(await rig.outcome()).toMatchObject({ reason: 'client-gone' });
    expect([asking.signal.aborted, rig.runtime.sockets]).toEqual([true, []]);
  });

  test('streams not opened in time: a Failure, and the command never starts', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { openTimeoutMs: 1_000 } });
    const client = await CLIENTS.spdy(scope, rig.port, V4, ['error', 'stdin']);
    await client.closed;
    expect(JSON.parse(client.error()).message).toContain('did not open its streams');
    expect(await rig.outcome()).toMatchObject({ reason: 'open-timeout' });
    expect(rig.runtime.sockets).toEqual([]);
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
