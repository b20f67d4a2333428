import { once } from 'node:events';
import {
  type Metadata,
  type sendUnaryData,
  type ServerDuplexStream,
  type ServerUnaryCall,
  type ServiceDefinition,
  status,
  type StatusObject,
  type UntypedServiceImplementation,
} from '@grpc/grpc-js';
import { messageOf, type Scope } from '@caulk/scope';
import { GrpcError } from './errors.js';

export interface Call {
  /** Aborts when the client cancels, the deadline passes or the server closes. */
  scope: Scope;
  metadata: Metadata;
}

export interface StreamingCall<Response> extends Call {
  /** Resolves when there is room for the next message. */
  send: (response: Response) => Promise<void>;
}

interface MethodShape<Request, Response> {
  requestDeserialize: (bytes: Buffer) => Request;
  responseSerialize: (value: Response) => Buffer;
}

type Input<M, Request> = M extends { requestStream: true } ? AsyncIterable<Request> : Request;

type Handler<M> =
  M extends MethodShape<infer Request, infer Response>
    ? M extends { responseStream: true }
      ? (request: Input<M, Request>, call: StreamingCall<Response>) => Promise<void>
      : (request: Input<M, Request>, call: Call) => Response | Promise<Response>
    : never;

/** One async function for each method. A method left out answers UNIMPLEMENTED. */
export type Handlers<Definition> = { [Method in keyof Definition]?: Handler<Definition[Method]> };

export interface Implementation {
  definition: ServiceDefinition;
  bind: (scope: Scope) => UntypedServiceImplementation;
}

type RawCall = ServerDuplexStream<unknown, unknown> &
  Pick<ServerUnaryCall<unknown, unknown>, 'request'>;
type RawHandler = (request: unknown, call: StreamingCall<unknown>) => unknown;

/** Pairs a generated service definition with its handlers, for `serve`. */
export function implement<Definition extends ServiceDefinition>(
  definition: Definition,
  handlers: Handlers<Definition>,
): Implementation {
  const bind = (scope: Scope): UntypedServiceImplementation => {
    const bound: UntypedServiceImplementation = {};
    for (const [method, { requestStream }] of Object.entries(definition)) {
      const handler = (handlers as Partial<Record<string, RawHandler>>)[method];
      if (!handler) continue;
      bound[method] = (call: unknown, respond?: sendUnaryData<unknown>) => {
        runHandler(scope, method, call as RawCall, { handler, requestStream, respond });
      };
    }
    return bound;
  };
  return { definition, bind };
}

interface Dispatch {
  handler: RawHandler;
  requestStream: boolean;
  /** Absent where the responses are a stream. */
  respond: sendUnaryData<unknown> | undefined;
}

function runHandler(server: Scope, method: string, call: RawCall, dispatch: Dispatch): void {
  const { handler, requestStream, respond } = dispatch;
  const fail = (error: Partial<StatusObject>): void => {
    if (respond) respond(error);
    else call.emit('error', error);
  };
  const closing = { code: status.UNAVAILABLE, details: 'the server is closing' };
  if (server.aborted) return fail(closing);

  server.task('grpc-handler', method, async (scope) => {
    scope.on(call, 'cancelled', () => scope.end());
    const send = async (response: unknown): Promise<void> => {
      scope.throwIfAborted();
      if (!call.write(response)) await once(call, 'drain', { signal: scope.signal });
    };
    // The default iterator would destroy the call, and with it the responses.
    const request = requestStream ? call.iterator({ destroyOnReturn: false }) : call.request;
    if (requestStream) scope.onAbort(() => call.push(null));
    try {
      const response = await handler(request, { scope, metadata: call.metadata, send });
      if (scope.aborted && (requestStream || !respond)) fail(closing);
      else if (respond) respond(null, response);
      else call.end();
    } catch (error) {
      const code = error instanceof GrpcError ? error.code : status.UNKNOWN;
      fail(scope.aborted ? closing : { code, details: messageOf(error) });
    }
  });
}
