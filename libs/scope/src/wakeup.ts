import { NO_DEADLINE } from './clock.js';
import type { Scope } from './scope.js';

/** Tells a loop that there is work. Any number of notices collapse into one pending wake-up. */
export class Wakeup {
  readonly #waiters = new Set<() => void>();
  #pending = false;

  readonly notify = (): void => {
    this.#pending = true;
    for (const wake of this.#waiters) wake();
  };

  /**
   * Resolves true at the next notice, or at once if one came since the last wait.
   * Resolves false when the time is up, and rejects when the scope aborts.
   */
  async wait(scope: Scope, timeoutMs: number): Promise<boolean> {
    scope.throwIfAborted();
    let notified = this.#pending;
    if (!notified) {
      let settle: (notified: boolean) => void = () => undefined;
      const settled = new Promise<boolean>((resolve) => (settle = resolve));
      const wake = (): void => settle(true);
      this.#waiters.add(wake);
      const cancel =
        timeoutMs === NO_DEADLINE ? undefined : scope.after(timeoutMs, () => settle(false));
      try {
        notified = await scope.wait(settled, NO_DEADLINE);
      } finally {
        cancel?.();
        this.#waiters.delete(wake);
      }
    }
    if (notified) this.#pending = false;
    return notified;
  }
}
