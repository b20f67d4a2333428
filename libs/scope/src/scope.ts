import { setMaxListeners } from 'node:events';
import { type Census, labelOf } from './census.js';
import { type Clock, NO_DEADLINE, systemClock } from './clock.js';
import { ScopeClosedError, TimeoutError } from './errors.js';

const DEFAULT_CLOSE_TIMEOUT_MS = 10_000;

export interface ScopeOptions {
  /** How long a close waits for its clean-ups. Inherited; 10 s at the root. */
  closeTimeoutMs?: number;
  /** Hears of failures that no caller awaits. Inherited; at the root they are unhandled errors. */
  onError?: (error: unknown, scope: Scope) => void;
  /** The outside thing that the scope exists for, so that the census can show it outliving that. */
  heldFor?: string;
  /** Runs its timers. Inherited; the system's at the root. */
  clock?: Clock;
}

export interface Emitter {
  on(event: string, listener: (...values: unknown[]) => void): unknown;
  off(event: string, listener: (...values: unknown[]) => void): unknown;
}

interface Resource {
  kind: string;
  release: () => unknown;
  descriptor: (() => number | undefined) | undefined;
}

/** Owns resources and child scopes, and releases them newest first when it closes. */
export class Scope implements AsyncDisposable {
  readonly kind: string;
  readonly name: string;
  readonly clock: Clock;
  readonly #parent: Scope | undefined;
  readonly #options: ScopeOptions;
  readonly #openedAt: number;
  readonly #held = new Set<Resource | Scope>();
  #state: Census['state'] = 'open';
  #reason: unknown;
  #controller: AbortController | undefined;
  #abortHooks: Set<() => void> | undefined;
  #closedHooks: (() => void)[] | undefined;
  #closing: Promise<unknown[]> | undefined;
  #outcomeTaken = false;

  private constructor(kind: string, name: string, options: ScopeOptions, parent?: Scope) {
    this.kind = kind;
    this.name = name;
    this.#parent = parent;
    this.#options = options;
    this.clock = options.clock ?? systemClock;
    this.#openedAt = this.clock.monotonic();
  }

  static root(kind: string, name = '', options: ScopeOptions = {}): Scope {
    return new Scope(kind, name, options);
  }

  /** The top of the tree that this scope is in. */
  get root(): Scope {
    return this.#parent?.root ?? this;
  }

  get path(): string {
    return this.#parent ? `${this.#parent.path} > ${labelOf(this)}` : labelOf(this);
  }

  /** True from the moment that this scope, or one above it, starts to close. */
  get aborted(): boolean {
    return this.#state !== 'open';
  }

  get signal(): AbortSignal {
    // Made on demand: a signal costs more than all the rest of a scope.
    if (!this.#controller) {
      this.#controller = new AbortController();
      setMaxListeners(0, this.#controller.signal);
      if (this.aborted) this.#controller.abort(this.reason);
    }
    return this.#controller.signal;
  }

  /** Why the scope closed, once it has. */
  get reason(): unknown {
    if (this.aborted) this.#reason ??= new ScopeClosedError(this.path);
    return this.#reason;
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  /** A scope inside this one. Its `kind` is counted in the census, so keep kinds few. */
  child(kind: string, name = '', options: ScopeOptions = {}): Scope {
    const { heldFor, ...inherited } = this.#options;
    const child = new Scope(kind, name, { ...inherited, ...options }, this);
    if (this.aborted) child.end(this.#reason);
    else this.#held.add(child);
    return child;
  }

  /**
   * Runs `release` when the scope closes, or now if it already has.
   * Returns a function that forgets it, for a resource that has ended by itself.
   */
  defer(
    release: () => unknown,
    kind = 'clean-up',
    descriptor?: () => number | undefined,
  ): () => void {
    const resource = { kind, release, descriptor };
    if (this.aborted) this.#guard(release);
    else this.#held.add(resource);
    return () => this.#forget(resource);
  }

  /** Owns anything that `using` or `await using` would accept. */
  use<T extends Disposable | AsyncDisposable>(resource: T, kind = 'disposable'): T {
    const held: Disposable | AsyncDisposable = resource;
    this.defer(
      Symbol.asyncDispose in held
        ? () => held[Symbol.asyncDispose]()
        : () => held[Symbol.dispose](),
      kind,
    );
    return resource;
  }

  /** Calls `hook` as the scope aborts, before any clean-up. Returns what removes it. */
  onAbort(hook: () => void): () => void {
    const once = (): void => this.#guard(hook);
    if (this.aborted) once();
    else (this.#abortHooks ??= new Set()).add(once);
    return () => this.#abortHooks?.delete(once);
  }

  /** Calls `hook` once the last task and clean-up has ended, however late that is. */
  onClosed(hook: () => void): void {
    if (this.#state === 'closed') this.#guard(hook);
    else (this.#closedHooks ??= []).push(hook);
  }

  /** Ends this scope when `signal` aborts. Unlike `AbortSignal.any`, it leaves nothing on it. */
  endWith(signal: AbortSignal | undefined): this {
    if (!signal) return this;
    const end = (): void => this.end(signal.reason);
    if (signal.aborted) end();
    signal.addEventListener('abort', end);
    this.onAbort(() => signal.removeEventListener('abort', end));
    return this;
  }

  /**
   * Starts `work` in a child scope that lasts exactly as long as the work. Closing that scope
   * aborts the work and waits for it. A failure goes to `onError`.
   */
  task(
    kind: string,
    name: string,
    work: (scope: Scope) => Promise<unknown>,
    options?: ScopeOptions,
  ): Scope {
    const scope = this.child(kind, name, options);
    if (scope.aborted) return scope;
    let finish = (): void => undefined;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    scope.defer(() => finished, 'task');
    // Begun at once, so that a close need not wait for its turn in the parent's order.
    scope.onAbort(() => void finished.then(() => scope.end()));
    void (async () => {
      try {
        await work(scope);
      } catch (error) {
        if (!scope.#isOwnAbort(error)) scope.report(error);
      }
      finish();
      scope.end();
    })();
    return scope;
  }

  /** Calls `fire` once after a delay. Returns what cancels it. */
  after(delayMs: number, fire: () => unknown): () => void {
    if (this.aborted) return () => undefined;
    const stop = this.clock.startTimer(delayMs, () => {
      cancel();
      if (!this.aborted) this.#guard(fire);
    });
    const cancel = this.#cancellable(stop, 'timer');
    return cancel;
  }

  /** Calls `fire` again and again, `periodMs` after the last call ended. Returns what stops it. */
  every(periodMs: number, fire: () => unknown): () => void {
    let stopped = false;
    const tick = async (): Promise<void> => {
      try {
        await fire();
      } finally {
        if (!stopped) cancel = this.after(periodMs, tick);
      }
    };
    let cancel = this.after(periodMs, tick);
    return () => {
      stopped = true;
      cancel();
    };
  }

  /** Listens to an emitter until the scope releases the listener. Returns what removes it. */
  on(emitter: Emitter, event: string, listener: (...values: never[]) => void): () => void {
    const untyped = listener as (...values: unknown[]) => void;
    emitter.on(event, untyped);
    return this.#cancellable(() => emitter.off(event, untyped), 'listener');
  }

  /** Resolves after a delay, or rejects as soon as the scope aborts. */
  async sleep(delayMs: number): Promise<void> {
    await this.wait(new Promise<void>((resolve) => this.after(delayMs, resolve)), NO_DEADLINE);
  }

  /**
   * Waits for `promise`, but rejects when the scope aborts or the time is up.
   * The promise keeps a few bytes for each wait until it settles, so pass a short-lived one.
   */
  async wait<T>(promise: PromiseLike<T>, timeoutMs: number, what = 'an answer'): Promise<T> {
    let stopTimer = (): void => undefined;
    let unhook = (): void => undefined;
    try {
      return await new Promise<T>((resolve, reject: (error: Error) => void) => {
        promise.then(resolve, reject);
        unhook = this.onAbort(() => reject(this.reason as Error));
        if (timeoutMs === NO_DEADLINE) return;
        stopTimer = this.after(timeoutMs, () => {
          reject(new TimeoutError(`gave up waiting for ${what} after ${timeoutMs} ms`));
        });
      });
    } finally {
      stopTimer();
      unhook();
    }
  }

  /**
   * Aborts the whole subtree, then releases what the scope holds, newest first. It runs once.
   * The first caller gets the failures: one error, or an AggregateError of all of them.
   * A task must not await the close of its own scope or one above: it calls `end`.
   */
  async close(reason?: unknown): Promise<void> {
    const errors = await this.#takeOutcome(reason);
    if (errors.length === 1) throw errors[0];
    if (errors.length > 1) throw new AggregateError(errors, `${this.path} failed to close`);
  }

  /** Starts to close without waiting. Failures go to `onError`. */
  end(reason?: unknown): void {
    this.close(reason).catch((error: unknown) => this.report(error));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Hands a failure that has no caller to `onError`. */
  report(error: unknown): void {
    const { onError } = this.#options;
    if (onError) onError(error, this);
    else void Promise.reject(error as Error);
  }

  census(): Census {
    const census: Census = {
      kind: this.kind,
      name: this.name,
      heldFor: this.#options.heldFor,
      state: this.#state,
      ageMs: Math.round(this.clock.monotonic() - this.#openedAt),
      holds: {},
      descriptors: [],
      children: [],
    };
    for (const held of this.#held) {
      if (held instanceof Scope) {
        census.children.push(held.census());
        continue;
      }
      census.holds[held.kind] = (census.holds[held.kind] ?? 0) + 1;
      const descriptor = held.descriptor?.();
      if (descriptor !== undefined) census.descriptors.push(descriptor);
    }
    return census;
  }

  async #takeOutcome(reason: unknown): Promise<unknown[]> {
    const first = !this.#outcomeTaken;
    this.#outcomeTaken = true;
    // Assigned before the abort, whose listeners may call close again.
    this.#closing ??= Promise.resolve().then(() => this.#releaseAll());
    this.#abort(reason);
    const errors = await this.#closing;
    return first ? errors : [];
  }

  #abort(reason: unknown): void {
    if (this.aborted) return;
    this.#state = 'closing';
    this.#reason = reason;
    for (const held of [...this.#held].reverse()) if (held instanceof Scope) held.#abort(reason);
    for (const hook of this.#abortHooks ?? []) hook();
    this.#abortHooks = undefined;
    this.#controller?.abort(this.reason);
  }

  async #releaseAll(): Promise<unknown[]> {
    const errors: unknown[] = [];
    const timeoutMs = this.#options.closeTimeoutMs ?? DEFAULT_CLOSE_TIMEOUT_MS;
    const progress = { late: false, returned: false, moveOn: (): void => undefined };
    let stopTimer: (() => void) | undefined;
    const fail = (error: unknown): void => {
      if (progress.returned) this.report(error);
      else errors.push(error);
    };
    for (const held of [...this.#held].reverse()) {
      if (!this.#held.has(held)) continue;
      const pending = this.#release(held, fail);
      // Past the deadline the rest are still released, in order, but not waited for.
      if (!pending || progress.late) continue;
      stopTimer ??= this.clock.startTimer(timeoutMs, () => {
        progress.late = true;
        progress.moveOn();
      });
      await new Promise<void>((resolve) => {
        progress.moveOn = () => {
          const what = held instanceof Scope ? labelOf(held) : held.kind;
          fail(new TimeoutError(`${this.path}: ${what} did not end within ${timeoutMs} ms`));
          resolve();
        };
        void pending.then(resolve);
      });
    }
    stopTimer?.();
    progress.returned = true;
    this.#state = 'stuck';
    this.#leaveIfEmpty();
    return errors;
  }

  /** Returns a promise only when there is something to wait for. It never rejects. */
  #release(held: Resource | Scope, fail: (error: unknown) => void): Promise<void> | undefined {
    if (held instanceof Scope) {
      return held.#takeOutcome(this.#reason).then((errors) => errors.forEach(fail));
    }
    try {
      const result = held.release();
      if (isThenable(result)) {
        return Promise.resolve(result)
          .catch(fail)
          .then(() => this.#forget(held));
      }
    } catch (error) {
      fail(error);
    }
    this.#forget(held);
    return undefined;
  }

  #forget(held: Resource | Scope): void {
    this.#held.delete(held);
    this.#leaveIfEmpty();
  }

  /** A stuck scope stays in the census until the last of its clean-ups has really ended. */
  #leaveIfEmpty(): void {
    if (this.#state !== 'stuck' || this.#held.size > 0) return;
    this.#state = 'closed';
    for (const hook of this.#closedHooks?.splice(0) ?? []) this.#guard(hook);
    if (this.#parent) this.#parent.#forget(this);
  }

  #cancellable(release: () => unknown, kind: string): () => void {
    const forget = this.defer(release, kind);
    return () => {
      forget();
      release();
    };
  }

  #guard(call: () => unknown): void {
    const fail = (error: unknown): void => {
      if (!this.#isOwnAbort(error)) this.report(error);
    };
    try {
      const result = call();
      if (isThenable(result)) result.then(undefined, fail);
    } catch (error) {
      fail(error);
    }
  }

  #isOwnAbort(error: unknown): boolean {
    if (!this.aborted) return false;
    return error === this.#reason || (error instanceof Error && error.name === 'AbortError');
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}
