import { once } from 'node:events';
import { backoffMs, NO_DEADLINE, type Scope, TimeoutError } from '@caulk/scope';
import {
  type CallOptions as GrpcCallOptions,
  ChannelCredentials,
  type Client,
  type ClientDuplexStream,
  type ClientOptions,
  type ClientReadableStream,
  type ClientUnaryCall,
  type ClientWritableStream,
  connectivityState,
  Metadata,
} from '@grpc/grpc-js';
import { parseAddress, targetOf } from './address.js';
import type { ClientClass, MethodOf, RequestOf, ResponseOf } from './client-types.js';
import { withOwnedSockets } from './owned-credentials.js';
import { readResponses, type ResponseStream } from './response-stream.js';

const DEFAULT_TIMEOUT_MS = 30_000;
const REDIAL = { firstDelayMs: 10, maxDelayMs: 500 };

const CHANNEL_OPTIONS: ClientOptions = {
  // The global pool would hand a new client the old peer's socket, and keeps its keys for good.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
};

export interface ConnectOptions {
  /** Plain text if absent. */
  credentials?: ChannelCredentials;
  channelOptions?: ClientOptions;
  /** The deadline of a call that names none: 30 s. Streams of responses have none by default. */
  timeoutMs?: number;
}

export interface CallOptions {
  timeoutMs?: number | undefined;
  /** Cancels the call. It also ends with the connection. */
  signal?: AbortSignal | undefined;
  metadata?: Metadata;
}

type Requests<F> = Iterable<RequestOf<F>> | AsyncIterable<RequestOf<F>>;
type Callback<Response> = (error: Error | null, response: Response) => void;

/** Dials on first use. The connection, its calls and its sockets all end with `scope`. */
export function connect<C extends Client>(
  scope: Scope,
  clientClass: ClientClass<C>,
  address: string,
  options: ConnectOptions = {},
): Connection<C> {
  return new Connection(scope, clientClass, address, options);
}

export class Connection<C extends Client> implements AsyncDisposable {
  readonly scope: Scope;
  readonly address: string;
  readonly #timeoutMs: number;
  readonly #newClient: () => C;
  #client: C;

  constructor(owner: Scope, clientClass: ClientClass<C>, address: string, options: ConnectOptions) {
    owner.throwIfAborted();
    const target = targetOf(parseAddress(address));
    this.address = address;
    this.scope = owner.child('grpc-connection', address);
    this.#timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    const credentials = options.credentials ?? ChannelCredentials.createInsecure();
    this.#newClient = () =>
      new clientClass(target, withOwnedSockets(this.scope, credentials), {
        ...options.channelOptions,
        ...CHANNEL_OPTIONS,
      });
    try {
      this.#client = this.#newClient();
    } catch (error) {
      this.scope.end();
      throw error;
    }
    this.scope.defer(() => this.#client.close(), 'channel');
  }

  /** Whether the peer is connected at this moment. */
  get connected(): boolean {
    return !this.scope.aborted && stateOf(this.#client) === connectivityState.READY;
  }

  /** Dials until the peer speaks gRPC, or the time is up. */
  async ready({ timeoutMs = this.#timeoutMs, signal }: CallOptions = {}): Promise<void> {
    await using scope = this.scope.child('grpc-dial').endWith(signal);
    scope.after(timeoutMs, () => {
      scope.end(new TimeoutError(`no gRPC server answered at ${this.address} in ${timeoutMs} ms`));
    });
    for (let failures = 1; ; failures++) {
      scope.throwIfAborted();
      const channel = this.#usableClient().getChannel();
      let state = channel.getConnectivityState(true);
      while (state === connectivityState.IDLE || state === connectivityState.CONNECTING) {
        const changed = new Promise((resolve) => {
          channel.watchConnectivityState(state, Date.now() + timeoutMs, resolve);
        });
        await scope.wait(changed, NO_DEADLINE);
        state = channel.getConnectivityState(false);
        if (state === connectivityState.IDLE) break;
      }
      if (state === connectivityState.READY) return;
      await scope.sleep(backoffMs(REDIAL, failures));
    }
  }

  /** Resolves once the peer is not connected. It rejects if the connection is closed first. */
  async disconnected(): Promise<void> {
    this.scope.throwIfAborted();
    const changed = new Promise((resolve) => {
      this.#client.getChannel().watchConnectivityState(connectivityState.READY, Infinity, resolve);
    });
    await this.scope.wait(changed, NO_DEADLINE);
  }

  /** One request, one response. */
  async call<M extends MethodOf<C, 'unary'>>(
    method: M,
    request: RequestOf<C[M]>,
    options: CallOptions = {},
  ): Promise<ResponseOf<C[M]>> {
    return this.#answer(method, options, (_scope, callback) => {
      return this.#invoke(method, [request], options, callback) as ClientUnaryCall;
    });
  }

  /** Many requests, one response. */
  async send<M extends MethodOf<C, 'clientStream'>>(
    method: M,
    requests: Requests<C[M]>,
    options: CallOptions = {},
  ): Promise<ResponseOf<C[M]>> {
    return this.#answer(method, options, (scope, callback) => {
      const call = this.#invoke(method, [], options, callback) as ClientWritableStream<unknown>;
      writeRequests(scope, call, requests);
      return call;
    });
  }

  /** One request, many responses. */
  stream<M extends MethodOf<C, 'serverStream'>>(
    method: M,
    request: RequestOf<C[M]>,
    options: CallOptions = {},
  ): ResponseStream<ResponseOf<C[M]>> {
    const call = this.#invoke(method, [request], options) as ClientReadableStream<never>;
    return readResponses(this.#callScope(method, options), call);
  }

  /** Many requests, many responses. */
  exchange<M extends MethodOf<C, 'duplex'>>(
    method: M,
    requests: Requests<C[M]>,
    options: CallOptions = {},
  ): ResponseStream<ResponseOf<C[M]>> {
    const call = this.#invoke(method, [], options) as ClientDuplexStream<unknown, never>;
    const scope = this.#callScope(method, options);
    const responses = readResponses(scope, call);
    writeRequests(scope, call, requests);
    return responses;
  }

  close(): Promise<void> {
    return this.scope.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #answer<Response>(
    method: string,
    options: CallOptions,
    begin: (scope: Scope, callback: Callback<Response>) => { cancel(): void },
  ): Promise<Response> {
    await using scope = this.#callScope(method, options);
    const answered = new Promise<Response>((resolve, reject) => {
      let forget = (): void => undefined;
      const call = begin(scope, (error, response) => {
        forget();
        if (error) reject(error);
        else resolve(response);
      });
      forget = scope.defer(() => call.cancel(), 'call');
    });
    return await scope.wait(answered, NO_DEADLINE);
  }

  #callScope(method: string, { signal }: CallOptions): Scope {
    return this.scope.child('grpc-call', method).endWith(signal);
  }

  #invoke(
    method: string,
    request: unknown[],
    { signal, metadata = new Metadata(), ...options }: CallOptions,
    callback?: Callback<never>,
  ): unknown {
    this.scope.throwIfAborted();
    signal?.throwIfAborted();
    const timeoutMs = options.timeoutMs ?? (callback ? this.#timeoutMs : Infinity);
    const callOptions: GrpcCallOptions = { deadline: Date.now() + timeoutMs };
    const client = this.#usableClient();
    const invoke: unknown = Reflect.get(client, method);
    if (typeof invoke !== 'function') throw new TypeError(`this client has no method ${method}`);
    const parameters = [...request, metadata, callOptions, ...(callback ? [callback] : [])];
    return Reflect.apply(invoke, client, parameters);
  }

  /** After a failed dial a channel fails every call during its backoff, though the peer is back. */
  #usableClient(): C {
    if (stateOf(this.#client) === connectivityState.TRANSIENT_FAILURE) {
      this.#client.close();
      this.#client = this.#newClient();
    }
    return this.#client;
  }
}

function stateOf(client: Client): connectivityState {
  return client.getChannel().getConnectivityState(false);
}

/** Not a task: a source that never yields again must not hold up the close of the call. */
function writeRequests(
  scope: Scope,
  call: ClientWritableStream<unknown>,
  requests: Iterable<unknown> | AsyncIterable<unknown>,
): void {
  const write = async (): Promise<void> => {
    for await (const request of requests) {
      scope.throwIfAborted();
      if (!call.write(request)) await once(call, 'drain', { signal: scope.signal });
    }
    call.end();
  };
  write().catch((error: unknown) => scope.end(error));
}
