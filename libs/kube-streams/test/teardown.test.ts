import { setImmediate } from 'node:timers/promises';
import { testScope } from '@caulk/scope/testing';
import { describe, expect, test } from 'vitest';
import { sendUpgrade, untilSteady } from './peers.js';
import { CLIENTS, flood, MIB, startRelay, V4 } from './relay.js';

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

  test('idle limit: payload that arrived while the process stood still counts', async () => {
    await using scope = testScope();
    const rig = await startRelay(scope, { limits: { idleTimeoutMs: 1_000 } });
    const client = await rig.connect(transport);
    const command = await rig.command();
    // From here the event loop goes on to its timers, and only then to its sockets.
    await setImmediate();
    client.write('x');
    await new Promise((resolve) => process.nextTick(resolve));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1_100);
    const wokeAt = performance.now();

    expect(await failureOf(client)).toContain('carried no data for 1 s');
    expect(performance.now() - wokeAt).toBeGreaterThan(900);
    expect(command.input).toBe('x');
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
