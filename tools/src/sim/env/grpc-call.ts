import { EventEmitter } from 'node:events';
import { status } from '@caulk/grpc';
import type { Metadata, StatusObject } from '@grpc/grpc-js';
import type { Listener, Method } from './grpc-server.js';
import type { Process } from './process.js';
import { Wire } from './wire.js';

export interface CallInfo {
  client: string;
  server: string;
  /** Such as `stopContainer`. */
  method: string;
  request: unknown;
}

export interface CallFault {
  does: 'fail' | 'hang' | 'delay';
  /** Whether the server has done the work by then. */
  afterEffect: boolean;
  delayMs: number;
}

export interface Receiver {
  message(response: unknown): void;
  end(error?: Error): void;
}

const HELD_UP: CallFault = { does: 'delay', afterEffect: false, delayMs: 0 };

export function callError(code: status, details: string): Error {
  return Object.assign(new Error(`${code} ${status[code]}: ${details}`), { code, details });
}

/** Carries one call to a server and its answers back, as bytes. Returns what cancels it. */
export function startCall(
  client: Process,
  listener: Listener,
  call: { name: string; method: Method; request: unknown; metadata: Metadata | undefined },
  receiver: Receiver,
): () => void {
  const { kernel } = client;
  const { name, method, request, metadata } = call;
  const server = listener.process;
  const bytes = method.requestSerialize(request);
  const info = { client: client.name, server: server.name, method: name, request };
  kernel.events.emit('called', info);
  const fault = faultFor(client, info);
  if (!fault && server.frozen) kernel.events.emit('callFaulted', info, HELD_UP);
  const [before, after] = fault?.afterEffect ? [undefined, fault] : [fault, undefined];
  const [out, back] = [new Wire(kernel), new Wire(kernel)];
  kernel.trace.detail?.(client.name, `calls ${server.name} ${name}`);

  const reply = (arrive: () => void): void => {
    if (!server.alive || after?.does === 'hang') return;
    back.send(client, after?.does === 'fail' ? injected : arrive, after?.delayMs);
  };
  const injected = (): void =>
    receiver.end(
      callError(kernel.random.pick([status.UNKNOWN, status.UNAVAILABLE]), 'an injected fault'),
    );
  const send = (serialized: Buffer): void =>
    receiver.message(method.responseDeserialize(serialized));
  const fail = ({ code = status.UNKNOWN, details = '' }: Partial<StatusObject>): void =>
    reply(() => receiver.end(callError(code, details)));
  /** What grpc-js hands to a handler. */
  const serverCall = new EventEmitter();

  const arrive = (): void => {
    if (!listener.open) return;
    const served = listener.methods.get(method.path);
    if (!served) return fail({ code: status.UNIMPLEMENTED, details: `unknown method ${name}` });
    const { requestDeserialize, responseSerialize } = served.method;
    Object.assign(serverCall, { request: requestDeserialize(bytes), metadata });
    if (method.responseStream) {
      const write = (response: unknown): boolean => {
        const serialized = responseSerialize(response);
        reply(() => send(serialized));
        return true;
      };
      Object.assign(serverCall, { write, end: () => reply(() => receiver.end()) });
      return served.handler(serverCall.on('error', fail));
    }
    served.handler(serverCall, (error: Partial<StatusObject> | null, response: unknown) => {
      if (error) {
        fail(error);
        return;
      }
      const serialized = responseSerialize(response);
      reply(() => send(serialized));
    });
  };
  if (before?.does === 'fail') back.send(client, injected);
  else if (before?.does !== 'hang') out.send(server, arrive, before?.delayMs);
  return () => out.send(server, () => serverCall.emit('cancelled'));
}

function faultFor({ kernel }: Process, call: CallInfo): CallFault | undefined {
  for (const choose of kernel.callFaults) {
    const fault = choose(call);
    if (!fault) continue;
    const when = fault.afterEffect ? 'after' : 'before';
    kernel.trace.note(
      'fault',
      `${call.client}'s ${call.method} will ${fault.does} ${when} it takes effect`,
    );
    kernel.events.emit('callFaulted', call, fault);
    return fault;
  }
  return undefined;
}
