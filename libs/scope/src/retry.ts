import type { Scope } from './scope.js';
import { Wakeup } from './wakeup.js';

export interface Backoff {
  firstDelayMs: number;
  /** The delay doubles up to this. */
  maxDelayMs: number;
}

/** How long to wait after this many failures in a row: not at all after none. */
export function backoffMs({ firstDelayMs, maxDelayMs }: Backoff, failures: number): number {
  return failures > 0 ? Math.min(firstDelayMs * 2 ** Math.min(failures - 1, 64), maxDelayMs) : 0;
}

export interface RetryOptions extends Backoff {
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
  const { wakeup = new Wakeup(), onFailure } = options;
  for (let failures = 1; ; failures++) {
    const delayMs = backoffMs(options, failures);
    scope.throwIfAborted();
    try {
      return await inOwnScope(scope, attempt);
    } catch (error) {
      scope.throwIfAborted();
      onFailure?.(error, delayMs);
    }
    if (await wakeup.wait(scope, delayMs)) failures = 0;
  }
}

async function inOwnScope<T>(parent: Scope, attempt: (scope: Scope) => Promise<T>): Promise<T> {
  await using scope = parent.child('attempt');
  return await attempt(scope);
}
