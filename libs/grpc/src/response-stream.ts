import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { type ClientReadableStream, status, type StatusObject } from '@grpc/grpc-js';

/** The messages of a streaming call. Leaving the loop cancels the call. */
export type ResponseStream<Response> = AsyncIterableIterator<Response> & AsyncDisposable;

/** Written by hand, as a generator's `return()` would wait behind a pending `next()`. */
export function readResponses<Response>(
  scope: Scope,
  call: ClientReadableStream<Response>,
): ResponseStream<Response> {
  const changed = new Wakeup();
  let failure: Error | undefined;
  let ended = false;
  let left = false;
  // These stay on the call for good: a cancel emits `error`, which is fatal with no listener.
  call.on('error', (error: Error) => (failure = error));
  call.on('readable', changed.notify);
  call.on('status', ({ code }: StatusObject) => {
    ended = true;
    if (code === status.OK) failure = undefined;
    changed.notify();
  });
  scope.defer(() => call.cancel(), 'call');

  const leave = async (): Promise<IteratorReturnResult<undefined>> => {
    left = true;
    await scope.close();
    return { done: true, value: undefined };
  };
  const next = async (): Promise<IteratorResult<Response, undefined>> => {
    while (!scope.aborted) {
      const value = call.read() as Response | null;
      if (value !== null) return { done: false, value };
      if (ended) {
        const result = await leave();
        if (failure) throw failure;
        return result;
      }
      await changed.wait(scope, NO_DEADLINE).catch(() => false);
    }
    if (!left) throw scope.reason;
    return { done: true, value: undefined };
  };
  const stream: ResponseStream<Response> = {
    next,
    return: leave,
    [Symbol.asyncIterator]: () => stream,
    [Symbol.asyncDispose]: async () => {
      await leave();
    },
  };
  return stream;
}
