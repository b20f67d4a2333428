import { type CallOptions, type ConnectOptions, type ResponseStream, status } from '@caulk/grpc';
import { backoffMs, NO_DEADLINE, type Scope, TimeoutError, Wakeup } from '@caulk/scope';
import { callError, type Receiver, startCall } from './grpc-call.js';
import { type Listener, type Method, socketPathOf } from './grpc-server.js';
import type { Process } from './process.js';

/** As in `@caulk/grpc`. */
const DEFAULT_TIMEOUT_MS = 30_000;
const REDIAL = { firstDelayMs: 10, maxDelayMs: 500 };
/** Longer than a message takes, so that a server's last answers come before its hang-up. */
const HANG_UP_MS = 4;

interface Link {
  listener: Listener;
  /** Each ends a call that is under way. */
  calls: Set<(error: Error) => void>;
  close: () => void;
}

export function listenerAt({ kernel }: Process, path: string): Listener | undefined {
  return kernel.listeners.get(kernel.files.find(path)?.number ?? 0);
}

/** `Connection` of `@caulk/grpc`, with no socket under it. */
export class SimulatedChannel {
  readonly scope: Scope;
  readonly address: string;
  readonly #process: Process;
  readonly #methods: Partial<Record<string, Method>>;
  readonly #timeoutMs: number;
  readonly #lost = new Wakeup();
  #link: Link | undefined;

  constructor(
    process: Process,
    owner: Scope,
    methods: Record<string, Method>,
    address: string,
    options: ConnectOptions,
  ) {
    owner.throwIfAborted();
    this.scope = owner.child('grpc-connection', address);
    this.address = address;
    this.#process = process;
    this.#methods = methods;
    this.#timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    process.hold(this.scope, 'channel', () => this.#link?.close());
  }

  get connected(): boolean {
    return !this.scope.aborted && this.#link !== undefined;
  }

  async ready({ timeoutMs = this.#timeoutMs, signal }: CallOptions = {}): Promise<void> {
    await using scope = this.scope.child('grpc-dial').endWith(signal);
    scope.after(timeoutMs, () => {
      scope.end(new TimeoutError(`no gRPC server answered at ${this.address} in ${timeoutMs} ms`));
    });
    await scope.sleep(0);
    for (let failures = 1; !this.#dial(); failures++)
      await scope.sleep(backoffMs(REDIAL, failures));
  }

  async disconnected(): Promise<void> {
    while (this.#link) await this.#lost.wait(this.scope, NO_DEADLINE);
  }

  async call(name: string, request: unknown, options: CallOptions = {}): Promise<unknown> {
    await using scope = this.scope.child('grpc-call', name).endWith(options.signal);
    scope.throwIfAborted();
    const timeoutMs = options.timeoutMs ?? this.#timeoutMs;
    const answered = new Promise((message, end) => {
      this.#begin(scope, name, request, { ...options, timeoutMs }, { message, end });
    });
    return await scope.wait(answered, NO_DEADLINE);
  }

  stream(name: string, request: unknown, options: CallOptions = {}): ResponseStream<unknown> {
    const scope = this.scope.child('grpc-call', name).endWith(options.signal);
    scope.throwIfAborted();
    const changed = new Wakeup();
    const results: (IteratorResult<unknown, undefined> | Error)[] = [];
    const done = { done: true, value: undefined } as const;
    const take = (result: (typeof results)[number]): void => {
      results.push(result);
      changed.notify();
    };
    this.#begin(scope, name, request, options, {
      message: (value) => take({ value }),
      end: (error) => take(error ?? done),
    });
    let left = false;
    const leave = async (): Promise<typeof done> => {
      left = true;
      await scope.close();
      return done;
    };
    const stream: ResponseStream<unknown> = {
      async next() {
        while (!scope.aborted) {
          const result = results.shift();
          if (result instanceof Error) {
            await leave();
            throw result;
          }
          if (result) return result.done ? leave() : result;
          await changed.wait(scope, NO_DEADLINE).catch(() => false);
        }
        if (!left) throw scope.reason;
        return done;
      },
      return: leave,
      [Symbol.asyncIterator]: () => stream,
      [Symbol.asyncDispose]: async () => {
        await leave();
      },
    };
    return stream;
  }

  close(): Promise<void> {
    return this.scope.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #begin(
    scope: Scope,
    name: string,
    request: unknown,
    { timeoutMs = NO_DEADLINE, metadata }: CallOptions,
    receiver: Receiver,
  ): void {
    const process = this.#process;
    const method = this.#methods[name];
    if (!method) throw new TypeError(`this client has no method ${name}`);
    const link = this.#dial();
    if (!link) {
      const refused = callError(status.UNAVAILABLE, 'No connection established');
      scope.after(0, () => receiver.end(refused));
      return;
    }
    const end = (error?: Error): void => {
      if (!link.calls.delete(cancel)) return;
      receiver.end(error);
    };
    const cancel = (error: Error): void => {
      if (link.calls.has(cancel)) tellServer();
      end(error);
    };
    const message = (response: unknown): void => {
      if (!link.calls.has(cancel)) return;
      if (!method.responseStream) link.calls.delete(cancel);
      receiver.message(response);
    };
    const tellServer = startCall(
      process,
      link.listener,
      { name, method, request, metadata },
      { message, end },
    );
    link.calls.add(cancel);
    scope.defer(() => {
      if (link.calls.delete(cancel)) tellServer();
    }, 'call');
    if (timeoutMs === NO_DEADLINE) return;
    scope.after(timeoutMs, () => cancel(callError(status.DEADLINE_EXCEEDED, 'Deadline exceeded')));
  }

  #dial(): Link | undefined {
    const process = this.#process;
    if (!process.alive) return undefined;
    if (this.#link) return this.#link;
    const listener = listenerAt(process, socketPathOf(this.address));
    if (!listener) return undefined;
    const drop = (): void => process.after(HANG_UP_MS, link.close);
    const link: Link = {
      listener,
      calls: new Set(),
      close: () => {
        listener.connections.delete(drop);
        if (this.#link === link) this.#link = undefined;
        for (const cancel of [...link.calls])
          cancel(callError(status.UNAVAILABLE, 'Connection dropped'));
        this.#lost.notify();
      },
    };
    listener.accepted++;
    listener.connections.add(drop);
    return (this.#link = link);
  }
}
