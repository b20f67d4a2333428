import { checkLeaks, testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { FORWARD_PROTOCOLS } from '../src/forward/transports.js';
import { DEFAULT_LIMITS, relayPortForward } from '../src/index.js';
import { SpdySession } from '../src/spdy/session.js';
import { acceptUpgrade, negotiate } from '../src/wire/upgrade.js';
import { channelClient, serveUpgrades, spdyClient, untilSteady } from './peers.js';

const [ECHOES, REFUSES, NEVER_READS, SAYS_BYE, FLOODS] = [80, 81, 82, 83, 84];
const MIB = 1024 * 1024;

/** A runtime whose ports each have one fault, or none. */
function podWithPorts(task, upgrade) {
  return acceptUpgrade(
    task,
    upgrade,
    negotiate(upgrade.request, FORWARD_PROTOCOLS),
    DEFAULT_LIMITS,
    (wire) => {
      let error;
      new SpdySession(wire, (headers, accept) => {
        if (headers.get('streamtype') === 'error') return void (error = accept());
        const data = accept();
        const end = () => [data, error].forEach((stream) => stream.end());
        const port = Number(headers.get('port'));
        if (port === ECHOES) Object.assign(data, { onData: data.write, onEnd: end });
        if (port === NEVER_READS) wire.pause();
        if (port === SAYS_BYE) {
          data.write(Buffer.from('bye'));
          end();
        }
        if (port === FLOODS) (wire.onDrain = () => data.write(Buffer.alloc(MIB)))();
        if (port !== REFUSES) return;
        data.end();
        error.write(Buffer.from('connection refused'));
        error.end();
      });
      return wire.closed;
    },
  );
}

async function startRelay(scope, options = {}) {
  const runtime = await serveUpgrades(scope, podWithPorts);
  const failures = [];
  const onFailure = (port, message) => failures.push(`${port}: ${message}`);
  const relay = await serveUpgrades(scope, (task, upgrade) =>
    relayPortForward(task, upgrade, { locate: async () => runtime.url, onFailure, ...options }),
  );
  return { relay, runtime, failures };
}

async function startClient(scope, { relay }) {
  const client = await spdyClient(scope, relay.port, 'portforward.k8s.io');
  let requests = 0;
  const connect = (port) => {
    const headers = { port: String(port), requestid: String(requests++) };
    const error = client.open({ streamtype: 'error', ...headers });
    return { error, data: client.open({ streamtype: 'data', ...headers }) };
  };
  return { ...client, connect };
}

async function expectEcho({ data }) {
  data.text = '';
  data.write(Buffer.from('hello'));
  await expect.poll(() => data.text).toBe('hello');
}

test('a forwarded connection ends: both its streams and its runtime connection do, and nothing else', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope);
  const client = await startClient(scope, rig);
  const lasting = client.connect(ECHOES);
  await expectEcho(lasting);
  const leaks = checkLeaks(rig.relay.scope);

  const [byPod, byFin, byReset] = [SAYS_BYE, ECHOES, ECHOES].map(client.connect);
  await Promise.all([expectEcho(byFin), expectEcho(byReset)]);
  byFin.data.end();
  byReset.data.reset();
  await expect
    .poll(() => [byPod, byFin, byReset])
    .toMatchObject([
      { data: { text: 'bye', state: 'ended' }, error: { state: 'ended' } },
      { data: { state: 'ended' }, error: { state: 'ended' } },
      { error: { state: 'reset' } },
    ]);
  await expect.poll(rig.runtime.open).toBe(1);
  await leaks.verify();
  expect([rig.runtime.sockets.length, rig.failures]).toEqual([4, []]);
  await expectEcho(lasting);
});

test('client gone during the dial: the runtime gets to take both streams before the close', async () => {
  await using scope = testScope();
  let goOn;
  const runtime = await serveUpgrades(scope, async (task, upgrade) => {
    await new Promise((resolve) => (goOn = resolve));
    await podWithPorts(task, upgrade);
  });
  const rig = await startRelay(scope, { locate: async () => runtime.url });
  const client = await startClient(scope, rig);
  client.connect(ECHOES);
  await expect.poll(() => goOn).toBeDefined();
  client.socket.destroy();
  await expect.poll(rig.relay.open).toBe(0);
  const [socket] = runtime.sockets;
  const readBefore = socket.bytesRead;

  goOn();
  await expect.poll(runtime.open).toBe(0);
  expect(socket.bytesRead).toBeGreaterThan(readBefore);
  await expect.poll(() => rig.relay.results).toMatchObject([{ reason: 'client-gone' }]);
});

test('a refused connection is reset with no text, which would end the whole forward', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope);
  const client = await startClient(scope, rig);
  const refused = client.connect(REFUSES);
  await expect
    .poll(() => refused)
    .toMatchObject({ data: { state: 'reset' }, error: { state: 'reset', text: '' } });
  expect(rig.failures).toEqual([`${REFUSES}: connection refused`]);
  await expectEcho(client.connect(ECHOES));
});

test('a forwarded connection stalls the rest: it is ended, and they go on', async () => {
  await using scope = testScope();
  const traffic = { bytesIn: 0, bytesOut: 0 };
  const rig = await startRelay(scope, { traffic, limits: { blockingStallTimeoutMs: 1_500 } });
  const client = await startClient(scope, rig);
  const lasting = client.connect(ECHOES);
  const stalled = client.connect(NEVER_READS);
  stalled.data.write(Buffer.alloc(48 * MIB));
  await expectEcho(lasting);
  await expect.poll(() => stalled.data.state).toBe('reset');
  expect(rig.failures).toEqual([`${NEVER_READS}: the pod read nothing for 0.5 s`]);
  expect(traffic.bytesIn).toBeLessThan(24 * MIB);
  await expect.poll(rig.runtime.open).toBe(1);
});

test('client gone while the pod is held back (the lingering streams fault): every connection closes', async () => {
  await using scope = testScope();
  const traffic = { bytesIn: 0, bytesOut: 0 };
  const rig = await startRelay(scope, { traffic });
  const leaks = checkLeaks(rig.relay.scope);
  const client = await startClient(scope, rig);
  await expectEcho(client.connect(ECHOES));
  client.socket.pause();
  client.connect(FLOODS);
  await expect.poll(() => traffic.bytesOut).toBeGreaterThan(MIB / 4);
  expect(await untilSteady(scope, () => traffic.bytesOut)).toBeLessThan(24 * MIB);
  client.socket.destroy();
  await expect.poll(() => rig.relay.results).toMatchObject([{ reason: 'client-gone' }]);
  await expect.poll(rig.runtime.open).toBe(0);
  await leaks.verify();
});

test('invalid streams, a lone half and connections past the limit are reset', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope, {
    limits: { maxForwardedConnections: 2, openTimeoutMs: 1_000 },
  });
  const client = await startClient(scope, rig);
  const lone = client.open({ streamtype: 'error', port: '80', requestid: 'lone' });
  const refused = [
    client.open({ streamtype: 'error', port: '80', requestid: 'lone' }),
    client.open({ streamtype: 'other', port: '80', requestid: 'a' }),
    client.open({ streamtype: 'data', port: '65536', requestid: 'b' }),
    client.open({ streamtype: 'data', port: '80' }),
  ];
  const second = client.connect(ECHOES);
  refused.push(client.connect(ECHOES).data);
  await expect
    .poll(() => [...refused, lone].map(({ state }) => state))
    .toEqual(Array(6).fill('reset'));
  await expectEcho(second);
  await expectEcho(client.connect(ECHOES));
});

test('an idle forward is closed', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope, { limits: { idleTimeoutMs: 200 } });
  const client = await startClient(scope, rig);
  client.connect(ECHOES);
  await expect.poll(() => rig.relay.results).toMatchObject([{ reason: 'idle' }]);
  await expect.poll(rig.runtime.open).toBe(0);
});

test.each(['', 'v4.channel.k8s.io', 'v4.base64.channel.k8s.io'])(
  'WebSocket "%s" has two channels for each port',
  async (protocol) => {
    await using scope = testScope();
    const rig = await startRelay(scope, { ports: [SAYS_BYE, REFUSES] });
    const client = await channelClient(scope, rig.relay.port, protocol);
    expect(await client.closed).toBe(1000);
    expect([0, 1, 2, 3].map(client.text)).toEqual([
      'S\0bye',
      'S\0',
      'Q\0',
      'Q\0connection refused',
    ]);
    await expect.poll(() => rig.relay.results).toMatchObject([{ reason: 'completed' }]);
  },
);

test('WebSocket channels need ports', async () => {
  await using scope = testScope();
  const rig = await startRelay(scope);
  await expect(channelClient(scope, rig.relay.port, '')).rejects.toThrow('400');
});
