import { Gate, type Scope } from '@caulk/scope';

export interface Rate {
  perSecond: number;
  burst: number;
}

/** A token bucket. Callers take their turns in order, and one that leaves the line spends nothing. */
export class RateLimit {
  readonly #rate: Rate;
  readonly #line = new Gate(1);
  /** When the bucket will be full again. */
  #fullAt = -Infinity;

  constructor(rate: Rate) {
    this.#rate = rate;
  }

  async take(parent: Scope): Promise<void> {
    await using scope = parent.child('rate-limit');
    await this.#line.enter(scope);
    const periodMs = 1000 / this.#rate.perSecond;
    const now = scope.clock.monotonic();
    const fullAt = Math.max(this.#fullAt, now) + periodMs;
    const waitMs = fullAt - now - this.#rate.burst * periodMs;
    if (waitMs > 0) await scope.sleep(waitMs);
    this.#fullAt = fullAt;
  }
}
