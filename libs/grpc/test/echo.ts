import { makeGenericClientConstructor } from '@grpc/grpc-js';
import { GrpcError, implement, serve, status } from '../src/index.js';

const method = (name, requestStream, responseStream) => ({
  path: `/test.Echo/${name}`,
  requestStream,
  responseStream,
  requestSerialize: (value) => Buffer.from(JSON.stringify(value)),
  requestDeserialize: (bytes) => JSON.parse(bytes.toString()),
  responseSerialize: (value) => Buffer.from(JSON.stringify(value)),
  responseDeserialize: (bytes) => JSON.parse(bytes.toString()),
});

const EchoService = {
  say: method('Say', false, false),
  count: method('Count', false, true),
  sum: method('Sum', true, false),
  double: method('Double', true, true),
  absent: method('Absent', false, false),
};

export const EchoClient = makeGenericClientConstructor(EchoService, 'test.Echo');

/** A server with a method of each kind. `running` counts its handlers. */
export async function serveEcho(scope, address, { name = 'echo', ...options } = {}) {
  const seen = { running: 0, sent: 0 };
  const counted = (handler) => (request, call) => {
    seen.running++;
    call.scope.defer(() => seen.running--);
    return handler(request, call);
  };
  const handlers = {
    say: counted(async ({ hang, fail }, call) => {
      if (hang) await call.scope.sleep(60_000);
      if (fail === 'coded') throw new GrpcError(status.NOT_FOUND, 'no such thing');
      if (fail) throw new Error('plain failure');
      return { name };
    }),
    count: counted(async ({ upTo, then, padding = 0 }, { send, scope: call }) => {
      for (; seen.sent < upTo; seen.sent++) await send({ n: seen.sent, pad: 'x'.repeat(padding) });
      if (then === 'fail') throw new Error('ran dry');
      if (then === 'hang') await call.sleep(60_000);
    }),
    sum: counted(async (requests) => {
      let total = 0;
      for await (const { n } of requests) total += n;
      return { total };
    }),
    double: counted(async (requests, { send }) => {
      for await (const { n } of requests) await send({ n: n * 2 });
    }),
  };
  const server = await serve(scope, address, [implement(EchoService, handlers)], options);
  return Object.assign(server, { seen });
}
