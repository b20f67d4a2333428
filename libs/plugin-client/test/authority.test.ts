import { once } from 'node:events';
import { connect as connectSocket } from 'node:net';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { connect, implement, serve } from '@caulk/grpc';
import { RegisterRequest, RegistrationService } from '@caulk/proto/deviceplugin';
import { RegistrationClient } from '@caulk/proto/deviceplugin';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { Metadata } from '@grpc/grpc-js';
import hpack from 'hpack.js';
import { expect, test } from 'vitest';
import { serveKubeletSocket, withLocalAuthority } from '../src/index.js';

const PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
const [DATA, HEADERS, RST_STREAM, SETTINGS, CONTINUATION] = [0, 1, 3, 4, 9];
const [END_STREAM, END_HEADERS, PADDED, PRIORITY] = [1, 4, 8, 0x20];

function frame(type, flags, stream, ...parts) {
  const payload = Buffer.concat(parts);
  const header = Buffer.of(
    0,
    payload.length >> 8,
    payload.length & 0xff,
    type,
    flags,
    0,
    0,
    0,
    stream,
  );
  return Buffer.concat([header, payload]);
}

function framesIn(bytes) {
  if (bytes.length < 9) return [];
  return [
    { type: bytes[3], stream: bytes[8] },
    ...framesIn(bytes.subarray(9 + bytes.readUIntBE(0, 3))),
  ];
}

/** Speaks as grpc-go did before 1.57: indexed, Huffman-coded headers with a path as authority. */
async function oldGoClient(scope, path) {
  const socket = ownSocket(scope, connectSocket(path));
  await once(socket, 'connect');
  const received = [];
  socket.on('data', (chunk) => received.push(chunk));
  socket.write(Buffer.concat([PREFACE, frame(SETTINGS, 0, 0)]));
  const compressor = hpack.compressor.create({ table: { maxSize: 4096 } });
  const headers = {
    ':method': 'POST',
    ':scheme': 'http',
    ':path': '/v1beta1.Registration/Register',
    ':authority': '/var/lib/kubelet/device-plugins/kubelet.sock',
    'content-type': 'application/grpc',
    te: 'trailers',
  };
  return {
    socket,
    frames: () => framesIn(Buffer.concat(received)),
    block() {
      compressor.write(Object.entries(headers).map(([name, value]) => ({ name, value })));
      return compressor.read();
    },
    body(stream, resourceName) {
      const message = RegisterRequest.encode(
        RegisterRequest.fromPartial({ resourceName }),
      ).finish();
      return frame(DATA, END_STREAM, stream, Buffer.of(0, 0, 0, 0, message.length), message);
    },
  };
}

test('without the rewrite, Node turns away an old Go plugin', async () => {
  await using scope = testScope();
  const service = implement(RegistrationService, { register: () => ({}) });
  const { address } = await serve(scope, join(tempDir(scope), 'plain.sock'), [service]);
  const go = await oldGoClient(scope, address);
  go.socket.write(Buffer.concat([frame(HEADERS, END_HEADERS, 1, go.block()), go.body(1, 'a')]));
  // Node 24 ends the whole connection, with GOAWAY.
  await expect.poll(go.frames).toContainEqual(
    expect.toBeOneOf([
      { type: RST_STREAM, stream: 1 },
      { type: 7, stream: 0 },
    ]),
  );
});

test('an old Go plugin registers, with a reused table, padding, priority, CONTINUATION and split writes', async () => {
  await using scope = testScope();
  const names = [];
  const server = await serveKubeletSocket(
    scope,
    realEnv,
    tempDir(scope),
    async ({ resourceName }) => void names.push(resourceName),
  );
  const go = await oldGoClient(scope, server.address);
  const [first, second, third] = [go.block(), go.block(), go.block()];
  expect(second.length).toBeLessThan(first.length);
  const bytes = Buffer.concat([
    frame(HEADERS, 0, 1, first.subarray(0, 20)),
    frame(CONTINUATION, 0, 1, first.subarray(20, 21)),
    frame(CONTINUATION, END_HEADERS, 1, first.subarray(21)),
    go.body(1, 'continued'),
    frame(
      HEADERS,
      END_HEADERS | PADDED | PRIORITY,
      3,
      Buffer.of(3),
      Buffer.of(0, 0, 0, 0, 15),
      second,
      Buffer.alloc(3),
    ),
    go.body(3, 'padded'),
    frame(HEADERS, END_HEADERS, 5, third),
    go.body(5, 'plain'),
  ]);
  for (let start = 0; start < bytes.length; start += 7) {
    go.socket.write(bytes.subarray(start, start + 7));
    await scope.sleep(0);
  }
  await expect.poll(() => go.frames().filter(({ type }) => type === DATA)).toHaveLength(3);
  expect(names).toEqual(['continued', 'padded', 'plain']);
  go.socket.destroy();
  await expect.poll(() => server.connections.open).toBe(0);
});

test('headers and messages larger than a frame pass through unchanged', async () => {
  await using scope = testScope();
  let seen;
  const service = implement(RegistrationService, {
    register: ({ endpoint }, { metadata }) => ((seen = [endpoint, ...metadata.get('note')]), {}),
  });
  const { address } = await serve(scope, join(tempDir(scope), 'a.sock'), [service], {
    wrapConnection: withLocalAuthority,
  });
  const [endpoint, note] = ['e'.repeat(1e6), 'n'.repeat(20_000)];
  const metadata = new Metadata();
  metadata.set('note', note);
  await connect(scope, RegistrationClient, address).call(
    'register',
    RegisterRequest.fromPartial({ endpoint }),
    { metadata },
  );
  expect(seen).toEqual([endpoint, note]);
});

test.for([
  ['a bad header block', frame(HEADERS, END_HEADERS, 1, Buffer.of(0xff, 0xff, 0x03))],
  ['padding longer than its frame', frame(HEADERS, END_HEADERS | PADDED, 1, Buffer.of(9, 0))],
  ['an oversized frame', Buffer.of(0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 1)],
  [
    'endless headers',
    Buffer.concat([
      frame(HEADERS, 0, 1),
      ...Array(5).fill(frame(CONTINUATION, 0, 1, Buffer.alloc(16_000))),
    ]),
  ],
])('%s ends only that connection', async ([, bytes]) => {
  await using scope = testScope();
  const server = await serveKubeletSocket(scope, realEnv, tempDir(scope), async () => undefined);
  const go = await oldGoClient(scope, server.address);
  go.socket.write(bytes);
  await expect.poll(() => server.connections).toEqual({ accepted: 1, open: 0 });
  expect(
    await connect(scope, RegistrationClient, server.address).call(
      'register',
      RegisterRequest.create(),
    ),
  ).toEqual({});
});
