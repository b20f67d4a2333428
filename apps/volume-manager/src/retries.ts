import { backoffMs, messageOf, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';

/** The kubelet's. */
const BACKOFF = { firstDelayMs: 500, maxDelayMs: 122_000 };

/** The pace of a loop that acts when there is work, and backs off after a failure. */
export class Retries {
  /** The last one, until a try succeeds. */
  failure: string | undefined;
  readonly #wakeup = new Wakeup();
  #failures = 0;
  #dueAt = 0;
  /** News that comes during a try may be newer than its failure. */
  #hasNews = false;

  /** The loop looks again for work. With news, a back-off ends too. */
  wake(isNews = false): void {
    if (isNews) [this.#failures, this.#dueAt, this.#hasNews] = [0, 0, true];
    this.#wakeup.notify();
  }

  async until(scope: Scope, hasWork: () => boolean): Promise<void> {
    for (;;) {
      scope.throwIfAborted();
      const leftMs = this.#dueAt - scope.clock.monotonic();
      if (hasWork() && leftMs <= 0) break;
      await this.#wakeup.wait(scope, leftMs > 0 ? leftMs : NO_DEADLINE);
    }
    this.#hasNews = false;
  }

  /** Whether it is another failure than the last. */
  fail({ clock }: Scope, error: unknown): boolean {
    const before = this.failure;
    this.failure = messageOf(error);
    if (!this.#hasNews) this.#dueAt = clock.monotonic() + backoffMs(BACKOFF, ++this.#failures);
    return this.failure !== before;
  }

  succeed(): void {
    [this.failure, this.#failures, this.#dueAt] = [undefined, 0, 0];
  }
}
