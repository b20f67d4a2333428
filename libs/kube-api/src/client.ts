import type { IncomingMessage } from 'node:http';
import {
  coalesced,
  Gate,
  messageOf,
  retry,
  type Scope,
  ScopedMap,
  TimeoutError,
  Wakeup,
} from '@caulk/scope';
import { ApiError, parseJson, refusalOf } from './errors.js';
import type { Access } from './kubeconfig.js';
import { fingerprintOf, type HttpRequest, Pool } from './pool.js';

const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_CALLS_AT_ONCE = 8;
const MAX_BODY_BYTES = 64 * 1024 * 1024;
const MAX_THROTTLED_TRIES = 3;
const MAX_RETRY_AFTER_MS = 60_000;
const RECHECK_FILES_MS = 1_000;
const BACKOFF = { firstDelayMs: 200, maxDelayMs: 7_000 };

export interface CallOptions {
  /** For each try, with its time in the queue. */
  timeoutMs?: number;
  /** Skips the queue, so that slow calls cannot hold up a heartbeat. */
  urgent?: boolean;
}

/** A 429, with how long the server asks to be left alone. */
class Throttled extends ApiError {
  readonly waitMs: number;

  constructor(message: string, retryAfter = '') {
    super(429, message);
    const askedMs = Number(retryAfter) * 1000 || Date.parse(retryAfter) - Date.now();
    this.waitMs = Math.min(askedMs > 0 ? askedMs : 1000, MAX_RETRY_AFTER_MS);
  }
}

/** JSON over HTTPS. It dials on first use, so it can be made while the server is down. */
export class KubeClient {
  readonly #scope: Scope;
  readonly #load: () => Promise<Access>;
  readonly #gate = new Gate(MAX_CALLS_AT_ONCE);
  readonly #onReturn = new ScopedMap<() => void, undefined>();
  readonly #check = coalesced(() => this.#checkFiles());
  #pool: Pool | undefined;
  #fingerprint = '';
  #checkedAt = -Infinity;
  #failure: string | undefined;

  /** `load` is called again whenever one of the files that it names has changed. */
  constructor(scope: Scope, load: () => Promise<Access>) {
    this.#scope = scope;
    this.#load = load;
  }

  /** Why the last call got no answer at all, or undefined if it got one. */
  get failure(): string | undefined {
    return this.#failure;
  }

  get<T>(scope: Scope, path: string, options?: CallOptions): Promise<T> {
    return this.#call(scope, { method: 'GET', path }, options);
  }

  create<T>(scope: Scope, path: string, body: object, options?: CallOptions): Promise<T> {
    return this.#call(scope, { method: 'POST', path, body: JSON.stringify(body) }, options);
  }

  update<T>(scope: Scope, path: string, body: object, options?: CallOptions): Promise<T> {
    return this.#call(scope, { method: 'PUT', path, body: JSON.stringify(body) }, options);
  }

  /** A strategic merge patch. */
  patch<T>(scope: Scope, path: string, patch: object, options?: CallOptions): Promise<T> {
    const contentType = 'application/strategic-merge-patch+json';
    const body = JSON.stringify(patch);
    return this.#call(scope, { method: 'PATCH', path, body, contentType }, options);
  }

  async delete(scope: Scope, path: string, deleteOptions: object): Promise<void> {
    await this.#call(scope, { method: 'DELETE', path, body: JSON.stringify(deleteOptions) });
  }

  /** A response that goes on until it ends or `parent` closes. Only its head has a deadline. */
  stream(parent: Scope, path: string, timeoutMs = DEFAULT_TIMEOUT_MS): Promise<IncomingMessage> {
    return patiently(parent, async () => {
      const scope = parent.child('api-response');
      const stopTimer = this.#limit(scope, timeoutMs);
      try {
        return await this.#open(scope, { method: 'GET', path }, 'stream');
      } catch (error) {
        scope.end();
        throw error;
      } finally {
        stopTimer();
      }
    });
  }

  /** Calls `listener` when the server answers after it did not. */
  onReturn(owner: Scope, listener: () => void): void {
    this.#onReturn.set(owner, listener, undefined);
  }

  /** Repeats `attempt` with a backoff, which ends early when the server is reachable again. */
  async retry<T>(
    parent: Scope,
    onFailure: (error: unknown) => void,
    attempt: (scope: Scope) => Promise<T>,
  ): Promise<T> {
    await using scope = parent.child('retry');
    const wakeup = new Wakeup();
    this.onReturn(scope, wakeup.notify);
    return await retry(scope, { ...BACKOFF, wakeup, onFailure }, attempt);
  }

  /** Drops every connection, for when they may be dead. Watches start again by themselves. */
  reconnect(): void {
    const stale = this.#pool;
    if (!stale) return;
    this.#pool = new Pool(this.#scope, stale.access, stale);
    stale.scope.end();
  }

  /** Takes up new credentials now, and ends each backoff. */
  reload(): void {
    this.#fingerprint = '';
    this.#checkedAt = -Infinity;
    this.#wakeRetries();
  }

  #wakeRetries(): void {
    for (const wake of this.#onReturn.keys()) wake();
  }

  #limit(scope: Scope, timeoutMs: number): () => void {
    return scope.after(timeoutMs, () => {
      this.#failure = `the API server did not answer in ${timeoutMs} ms`;
      scope.end(new TimeoutError(this.#failure));
    });
  }

  #call<T>(parent: Scope, request: HttpRequest, options: CallOptions = {}): Promise<T> {
    const { timeoutMs = DEFAULT_TIMEOUT_MS, urgent } = options;
    return patiently(parent, async () => {
      await using scope = parent.child('api-call', request.method);
      this.#limit(scope, timeoutMs);
      if (!urgent) await this.#gate.enter(scope);
      return parseJson(await readBody(scope, await this.#open(scope, request, 'call'))) as T;
    });
  }

  async #open(
    scope: Scope,
    request: HttpRequest,
    kind: 'call' | 'stream',
  ): Promise<IncomingMessage> {
    let response: IncomingMessage;
    try {
      const pool = await this.#currentPool();
      if (kind === 'call') pool.keepFor(scope);
      response = await pool.send(scope, request);
    } catch (error) {
      if (!scope.aborted) this.#failure = messageOf(error);
      throw error;
    }
    const { statusCode = 0, headers } = response;
    const wasAway = this.#failure !== undefined;
    this.#failure = undefined;
    if (wasAway) this.#wakeRetries();
    if (statusCode < 300) return response;
    if (statusCode === 401) this.#checkedAt = -Infinity;
    const refusal = refusalOf(statusCode, await readBody(scope, response));
    throw statusCode === 429 ? new Throttled(refusal.message, headers['retry-after']) : refusal;
  }

  async #currentPool(): Promise<Pool> {
    if (this.#pool && this.#scope.clock.monotonic() - this.#checkedAt < RECHECK_FILES_MS)
      return this.#pool;
    return this.#check();
  }

  async #checkFiles(): Promise<Pool> {
    this.#checkedAt = this.#scope.clock.monotonic();
    // Taken before the read, so that a change during the read is seen next time.
    const fingerprint = await fingerprintOf(this.#pool?.access.files ?? []);
    if (this.#pool && fingerprint === this.#fingerprint) return this.#pool;
    try {
      const access = await this.#load();
      const old = this.#pool;
      this.#fingerprint = fingerprint;
      if (old && JSON.stringify(access) === JSON.stringify(old.access)) return old;
      this.#pool = new Pool(this.#scope, access, old);
      old?.retire();
    } catch (error) {
      // A file may be half written, or a certificate replaced before its key.
      this.#fingerprint = '';
      if (!this.#pool) throw error;
    }
    return this.#pool;
  }
}

/** Waits out every 429, even the last, so that no caller's own retry can come too soon. */
async function patiently<T>(scope: Scope, attempt: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof Throttled)) throw error;
      await scope.sleep(error.waitMs);
      if (tries === MAX_THROTTLED_TRIES) throw error;
    }
  }
}

async function readBody(scope: Scope, response: IncomingMessage): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of response as AsyncIterable<Buffer>) {
      if ((bytes += chunk.length) > MAX_BODY_BYTES) throw new Error('it is over 64 MiB');
      chunks.push(chunk);
    }
  } catch (error) {
    scope.throwIfAborted();
    throw new Error(`cannot read the API server's answer (${messageOf(error)})`, { cause: error });
  }
  return Buffer.concat(chunks).toString();
}
