import type { Channel, Env } from '@caulk/env';
import {
  type CallOptions,
  hasStatus,
  type MethodOf,
  type RequestOf,
  type ResponseOf,
  status,
} from '@caulk/grpc';
import { ImageServiceClient, RuntimeServiceClient } from '@caulk/proto/cri';
import type { Clock, Scope } from '@caulk/scope';

const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

export interface RuntimeOptions {
  containerRuntimeEndpoint: string;
  /** The runtime's own endpoint if absent. */
  imageServiceEndpoint?: string | undefined;
  /** The deadline of a call that names none. */
  runtimeRequestTimeoutMs: number;
}

export interface RuntimeEnv extends Pick<Env, 'sockets'> {
  /** A service's `env` has this, for its metrics. */
  onRuntimeCall?: (method: string, seconds: number, failed: boolean) => void;
}

/** A failed call. Its message is the runtime's own, or says how to reach a runtime that is down. */
export class RuntimeError extends Error {
  override readonly name = 'RuntimeError';
  readonly code: status;
  readonly details: string;

  constructor(code: status, details: string, cause: unknown) {
    super(details, { cause });
    this.code = code;
    this.details = details;
  }
}

export function isNotFound(error: unknown): boolean {
  return hasStatus(error, status.NOT_FOUND);
}

/** Undefined in place of the runtime's word that it has no such thing. */
export async function unlessGone<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (isNotFound(error)) return undefined;
    throw error;
  }
}

export function isUnreachable(error: unknown): boolean {
  return hasStatus(error, status.UNAVAILABLE);
}

type RuntimeMethod = MethodOf<RuntimeServiceClient, 'unary'>;
type ImageMethod = MethodOf<ImageServiceClient, 'unary'>;

/**
 * The container runtime, over CRI v1. It dials on first use and again after any failure, so it
 * can be made while the runtime is down. Build requests with the messages' `fromPartial`.
 */
export class Runtime {
  readonly #runtime: Channel<RuntimeServiceClient>;
  readonly #images: Channel<ImageServiceClient>;
  readonly #clock: Clock;
  readonly #onCall: RuntimeEnv['onRuntimeCall'];

  constructor(scope: Scope, { sockets, onRuntimeCall }: RuntimeEnv, options: RuntimeOptions) {
    this.#clock = scope.clock;
    this.#onCall = onRuntimeCall;
    const { containerRuntimeEndpoint, imageServiceEndpoint = containerRuntimeEndpoint } = options;
    const connectOptions = {
      timeoutMs: options.runtimeRequestTimeoutMs,
      channelOptions: { 'grpc.max_receive_message_length': MAX_MESSAGE_BYTES },
    };
    this.#runtime = sockets.connect(
      scope,
      RuntimeServiceClient,
      containerRuntimeEndpoint,
      connectOptions,
    );
    this.#images = sockets.connect(scope, ImageServiceClient, imageServiceEndpoint, connectOptions);
  }

  call<M extends RuntimeMethod>(
    method: M,
    request: RequestOf<RuntimeServiceClient[M]>,
    options?: CallOptions,
  ): Promise<ResponseOf<RuntimeServiceClient[M]>> {
    const call = this.#runtime.call(method, request, options);
    return this.#follow(this.#runtime.address, method, call, options);
  }

  image<M extends ImageMethod>(
    method: M,
    request: RequestOf<ImageServiceClient[M]>,
    options?: CallOptions,
  ): Promise<ResponseOf<ImageServiceClient[M]>> {
    const call = this.#images.call(method, request, options);
    return this.#follow(this.#images.address, method, call, options);
  }

  async #follow<Response>(
    endpoint: string,
    method: string,
    call: Promise<Response>,
    options?: CallOptions,
  ): Promise<Response> {
    const beganAt = this.#clock.monotonic();
    let failed = false;
    try {
      return await call;
    } catch (error) {
      // Neither a call that its caller gave up, nor asking for what it lacks, is the runtime's fault.
      failed = !options?.signal?.aborted && !hasStatus(error, status.UNIMPLEMENTED);
      if (!hasStatus(error)) throw error;
      throw new RuntimeError(error.code, explain(endpoint, error.code, error.details), error);
    } finally {
      this.#onCall?.(method, (this.#clock.monotonic() - beganAt) / 1000, failed);
    }
  }
}

function explain(endpoint: string, code: status, details: string): string {
  if (code === status.UNIMPLEMENTED && details.includes('unknown service')) {
    return `the runtime at ${endpoint} does not serve CRI v1: take "cri" out of disabled_plugins in containerd's config.toml, and restart it`;
  }
  if (code !== status.UNAVAILABLE) return details;
  if (details.includes('EACCES')) {
    return `this user may not open the runtime's socket ${endpoint}: run Caulk as root`;
  }
  return /No connection established|Connection dropped|ECONNRESET|EPIPE/.test(details)
    ? `the container runtime does not answer at ${endpoint}: start containerd, or set --container-runtime-endpoint`
    : details;
}
