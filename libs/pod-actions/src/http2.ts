import { once } from 'node:events';
import { connect, type IncomingHttpHeaders, type OutgoingHttpHeaders } from 'node:http2';
import { setImmediate } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import type { HttpRequest, HttpResponse } from './http1.js';
import { MAX_OUTPUT_BYTES } from './target.js';

const ONLY_IN_HTTP1 = /^(connection|keep-alive|proxy-connection|upgrade)$/i;

/** The kubelet offers HTTP/2 over TLS, and some servers speak nothing else. */
export async function getOverHttp2(
  scope: Scope,
  socket: TLSSocket,
  { target, headers }: HttpRequest,
): Promise<HttpResponse> {
  const session = connect('https://pod', { createConnection: () => socket });
  // Code that an answer wakes runs inside Node's parser, where ending the session corrupts memory.
  scope.defer(() => setImmediate().then(() => session.destroy()), 'session');
  // Its stream fails with it.
  session.on('error', () => undefined);
  const outgoing: OutgoingHttpHeaders = { ':path': target };
  for (const [name, value] of headers.filter(([name]) => !ONLY_IN_HTTP1.test(name))) {
    const key = name === 'Host' ? ':authority' : name.toLowerCase();
    outgoing[key] = [outgoing[key] ?? [], value].flat().join(', ');
  }
  const stream = session.request(outgoing).on('error', () => undefined);
  const [head] = (await scope.wait(once(stream, 'response'), NO_DEADLINE)) as [IncomingHttpHeaders];
  const read = async (): Promise<Buffer> => {
    let body = Buffer.of();
    for await (const chunk of stream as AsyncIterable<Buffer>) {
      body = Buffer.concat([body, chunk]);
      if (body.length >= MAX_OUTPUT_BYTES) break;
    }
    return body.subarray(0, MAX_OUTPUT_BYTES);
  };
  return {
    status: Number(head[':status']),
    location: head.location,
    readBody: () => scope.wait(read(), NO_DEADLINE),
  };
}
