import type { Scope } from './scope.js';
import { Wakeup } from './wakeup.js';

export interface RetryOptions {
  firstDelayMs: number;
  /** The delay doubles up to this. */
  maxDelayMs: number;
  /** A notice cuts the delay short and starts the backoff anew. */
  wakeup?: Wakeup;
  /** Hears of each failure. What it throws ends the retries. */
  onFailure?: (error: unknown, delayMs: number) => void;
}

/**
 * Runs `attempt` until it succeeds or `scope` aborts.
 * Each attempt has a scope of its own, so a failed one leaves nothing behind.
 */
export async function retry<T>(
  scope: Scope,
  options: RetryOptions,
  attempt: (scope: Scope) => Promise<T>,
): Promise<T> {
  const { firstDelayMs, maxDelayMs, wakeup = new Wakeup(), onFailure } = options;
  let delayMs = firstDelayMs;
  for (;;) {
    scope.throwIfAborted();
    try {
      return await inOwnScope(scope, attempt);
    } catch (error) {
      scope.throwIfAborted();
      onFailure?.(error, delayMs);
    }
    const woken = await wakeup.wait(scope, delayMs);
    delayMs = woken ? firstDelayMs : Math.min(delayMs * 2, maxDelayMs);
  }
}

async function inOwnScope<T>(parent: Scope, attempt: (scope: Scope) => Promise<T>): Promise<T> {
  await using scope = parent.child('attempt');
  return await attempt(scope);
}
