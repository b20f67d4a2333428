import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { ownServer, ownSocket } from '@caulk/scope';
import { WebSocket } from 'ws';
import { DEFAULT_LIMITS, UpgradeError } from '../src/index.js';
import { SpdySession } from '../src/spdy/session.js';
import { SocketWire } from '../src/wire/socket-wire.js';

/** A server that gives each upgrade a task. `open()` is its own count of connections. */
export async function serveUpgrades(owner, handle) {
  const scope = owner.child('test-server');
  const server = ownServer(scope, createServer());
  const sockets = [];
  const results = [];
  server.on('upgrade', (request, socket, head) => {
    sockets.push(socket);
    scope.task('upgrade', '', async (task) => {
      try {
        results.push(await handle(task, { request, socket, head }));
      } catch (error) {
        results.push(error);
        if (error instanceof UpgradeError) socket.write(`HTTP/1.1 ${error.status} No\r\n\r\n`);
      }
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  return {
    scope,
    port,
    url: `http://127.0.0.1:${port}/`,
    sockets,
    results,
    open: () => sockets.filter((socket) => !socket.destroyed).length,
  };
}

export function sendUpgrade(scope, port, headers) {
  const socket = ownSocket(scope, connect({ host: '127.0.0.1', port, allowHalfOpen: true }));
  socket.write(
    `GET / HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\n${headers.join('\r\n')}\r\n\r\n`,
  );
  return socket;
}

export async function upgradeToSpdy(scope, port, protocol) {
  const socket = sendUpgrade(scope, port, [
    'Upgrade: SPDY/3.1',
    `X-Stream-Protocol-Version: ${protocol}`,
  ]);
  return { socket, answer: String((await once(socket, 'data'))[0]) };
}

/** An SPDY client that records what each stream gets. */
export async function spdyClient(scope, port, protocol) {
  const { socket, answer } = await upgradeToSpdy(scope, port, protocol);
  const wire = new SocketWire(scope, socket, { ...DEFAULT_LIMITS, peer: 'runtime', lingerMs: 1 });
  socket.on('data', (bytes) => wire.receive(bytes));
  const session = new SpdySession(wire);
  const open = (headers) => {
    const stream = Object.assign(session.open(headers), { text: '', state: 'new' });
    stream.onReply = () => (stream.state = 'open');
    stream.onData = (bytes) => (stream.text += bytes.toString('latin1'));
    stream.onReset = () => (stream.state = 'reset');
    stream.onEnd = () => stream.state === 'reset' || (stream.state = 'ended');
    return stream;
  };
  return { socket, answer, wire, open, closed: wire.closed };
}

/** A WebSocket client that records what each channel gets. */
export async function channelClient(scope, port, protocol, options = {}) {
  const webSocket = new WebSocket(`ws://127.0.0.1:${port}/`, protocol ? [protocol] : [], options);
  const base64 = protocol.includes('base64');
  const messages = [];
  let socket;
  webSocket.on('upgrade', (response) => (socket = ownSocket(scope, response.socket)));
  webSocket.on('error', () => undefined);
  webSocket.on('message', (data, isBinary) => {
    if (isBinary === base64) throw new Error('a message has the wrong type');
    const payload = base64 ? Buffer.from(String(data.subarray(1)), 'base64') : data.subarray(1);
    messages.push([data[0] - (base64 ? 0x30 : 0), payload.toString('latin1')]);
  });
  const closed = new Promise((resolve) => webSocket.on('close', resolve));
  await once(webSocket, 'open');
  return {
    webSocket,
    socket,
    messages,
    closed,
    text: (wanted) =>
      messages.flatMap(([channel, text]) => (channel === wanted ? text : [])).join(''),
    send(channel, payload) {
      const bytes = Buffer.from(payload);
      webSocket.send(
        base64 ? channel + bytes.toString('base64') : Buffer.concat([Buffer.of(channel), bytes]),
      );
    },
  };
}

/** Resolves once `read` has given the same value for a while, as a blocked writer's count does. */
export async function untilSteady(scope, read) {
  for (let last, same = 0; same < 5; last = read()) {
    await scope.sleep(40);
    same = read() === last ? same + 1 : 0;
  }
  return read();
}
