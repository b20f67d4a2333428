import type { Readable } from 'node:stream';
import { Gate, messageOf, retry, type Scope, ScopedMap, TimeoutError, Wakeup } from '@caulk/scope';
import type { HttpRequest, HttpResponse } from './carrier.js';
import { ApiError, parseJson, refusalOf } from './errors.js';
import { Identity, type Pass } from './identity.js';
import type { Access } from './kubeconfig.js';
import { type Rate, RateLimit } from './rate-limit.js';

const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_CALLS_AT_ONCE = 8;
const MAX_BODY_BYTES = 64 * 1024 * 1024;
const MAX_THROTTLED_TRIES = 3;
const MAX_RETRY_AFTER_MS = 60_000;
const BACKOFF = { firstDelayMs: 200, maxDelayMs: 7_000 };

export interface CallOptions {
  /** For each try, with its time in the queue. */
  timeoutMs?: number;
  /** Skips the queue, so that slow calls cannot hold up a heartbeat. */
  urgent?: boolean;
}

export interface ClientOptions {
  /** For calls that are not urgent. Watches are not counted. */
  rate?: Rate | undefined;
  /** Hears of each request, at the head of its answer or at its failure. */
  onRequest?: (outcome: RequestOutcome) => void;
}

export interface RequestOutcome extends Pick<HttpRequest, 'kind' | 'method'> {
  host: string;
  /** Undefined if there was no answer. */
  status: number | undefined;
  durationMs: number;
}

interface Question extends Pick<HttpRequest, 'method' | 'path' | 'body'> {
  contentType?: string;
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
  readonly #identity: Identity;
  readonly #rateLimit: RateLimit | undefined;
  readonly #onRequest: ClientOptions['onRequest'];
  readonly #gate = new Gate(MAX_CALLS_AT_ONCE);
  readonly #onReturn = new ScopedMap<() => void, undefined>();
  #failure: string | undefined;

  /** `load` is called again whenever one of the files that it names has changed. */
  constructor(scope: Scope, load: () => Promise<Access>, { rate, onRequest }: ClientOptions = {}) {
    this.#identity = new Identity(scope, load);
    this.#rateLimit = rate && new RateLimit(rate);
    this.#onRequest = onRequest;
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
  stream(parent: Scope, path: string, timeoutMs = DEFAULT_TIMEOUT_MS): Promise<Readable> {
    return patiently(parent, async () => {
      const scope = parent.child('api-response');
      const stopTimer = this.#limit(scope, timeoutMs);
      try {
        return (await this.#open(scope, { method: 'GET', path }, 'stream')).body;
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
    this.#identity.reconnect();
  }

  /** Takes up new credentials now, and ends each backoff. */
  reload(): void {
    this.#identity.reload();
    this.#wakeRetries();
  }

  #wakeRetries(): void {
    for (const wake of this.#onReturn.keys()) wake();
  }

  #limit(scope: Scope, timeoutMs: number): () => void {
    return scope.after(timeoutMs, () => {
      const who = this.#identity.waitsForPlugin ? "the kubeconfig's exec plugin" : 'the API server';
      this.#failure = `${who} did not answer in ${timeoutMs} ms`;
      scope.end(new TimeoutError(this.#failure));
    });
  }

  #call<T>(parent: Scope, request: Question, options: CallOptions = {}): Promise<T> {
    const { timeoutMs = DEFAULT_TIMEOUT_MS, urgent } = options;
    return patiently(parent, async () => {
      // Before the deadline begins, as this wait says nothing about the server.
      if (!urgent) await this.#rateLimit?.take(parent);
      await using scope = parent.child('api-call', request.method);
      this.#limit(scope, timeoutMs);
      if (!urgent) await this.#gate.enter(scope);
      return parseJson(await readBody(scope, await this.#open(scope, request, 'call'))) as T;
    });
  }

  async #open(
    scope: Scope,
    question: Question,
    kind: HttpRequest['kind'],
    isRepeat = false,
  ): Promise<HttpResponse> {
    let pass: Pass;
    let response: HttpResponse;
    try {
      pass = await this.#identity.pass(scope);
      response = await this.#send(scope, pass, question, kind);
    } catch (error) {
      if (!scope.aborted) this.#failure = messageOf(error);
      throw error;
    }
    const { status, retryAfter } = response;
    const wasAway = this.#failure !== undefined;
    this.#failure = undefined;
    if (wasAway) this.#wakeRetries();
    const mayDoBetter = pass.judged(status !== 401);
    if (status < 300) return response;
    const refusal = refusalOf(status, await readBody(scope, response));
    if (mayDoBetter && !isRepeat) return this.#open(scope, question, kind, true);
    throw status === 429 ? new Throttled(refusal.message, retryAfter) : refusal;
  }

  async #send(
    scope: Scope,
    { pool, token }: Pass,
    { method, path, body, contentType = 'application/json' }: Question,
    kind: HttpRequest['kind'],
  ): Promise<HttpResponse> {
    const headers = {
      accept: 'application/json',
      'user-agent': 'caulk',
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { 'content-type': contentType, 'content-length': Buffer.byteLength(body) }),
    };
    const startedAt = scope.clock.monotonic();
    const tell = (status?: number): void => {
      const durationMs = scope.clock.monotonic() - startedAt;
      this.#onRequest?.({ kind, method, host: pool.url.host, status, durationMs });
    };
    try {
      const response = await pool.send(scope, { kind, method, path, headers, body });
      tell(response.status);
      return response;
    } catch (error) {
      // A caller that has lost interest is no failure.
      if (!scope.aborted || error instanceof TimeoutError) tell();
      throw error;
    }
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

async function readBody(scope: Scope, { body, wasCut }: HttpResponse): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      if ((bytes += chunk.length) > MAX_BODY_BYTES) throw new Error('it is over 64 MiB');
      chunks.push(chunk);
    }
    if (wasCut()) throw new Error('it was cut short');
  } catch (error) {
    scope.throwIfAborted();
    throw new Error(`cannot read the API server's answer (${messageOf(error)})`, { cause: error });
  }
  return Buffer.concat(chunks).toString();
}
