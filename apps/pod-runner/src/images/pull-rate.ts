import type { Scope } from '@caulk/scope';
import type { Config } from '@caulk/service';

/** Spaces pulls out. One that comes too soon waits, where the kubelet would fail it. */
export class PullRate {
  readonly #gapMs: number;
  readonly #burstMs: number;
  /** When the pulls so far would all have begun, without a burst. On the monotonic clock. */
  #evenAt = -Infinity;

  constructor({
    registryPullQps: qps,
    registryBurst,
  }: Pick<Config, 'registryPullQps' | 'registryBurst'>) {
    this.#gapMs = qps > 0 ? 1000 / qps : 0;
    this.#burstMs = this.#gapMs * registryBurst;
  }

  async take(scope: Scope): Promise<void> {
    const now = scope.clock.monotonic();
    this.#evenAt = Math.max(this.#evenAt, now) + this.#gapMs;
    const waitMs = Math.round(this.#evenAt - this.#burstMs - now);
    if (waitMs > 0) await scope.sleep(waitMs);
  }
}
