import { isDeepStrictEqual } from 'node:util';
import { type Pressure, pressureSnapshot } from '@caulk/contracts';
import type { Reconciler } from '../admission/reconciler.js';
import { type Breach, pressureOf, type Threshold } from './thresholds.js';

/** The node's pressure conditions. One outlasts its cause, so that a signal near its threshold does not flap. */
export class Conditions {
  readonly #reconciler: Reconciler;
  readonly #changed: () => void;
  /** When each was last met, on the monotonic clock. */
  readonly #metAt = new Map<Threshold, number>();
  /** Why evictions do not mend a pressure that lasts. */
  readonly #causes = new Map<Pressure['type'], string>();

  constructor(reconciler: Reconciler) {
    const { service } = reconciler.context;
    this.#reconciler = reconciler;
    this.#changed = service.bus.share(service.scope, pressureSnapshot, () => ({
      pressures: [...reconciler.pressures],
    })).changed;
    service.addProblems(service.scope, () =>
      reconciler.pressures.map(({ type, message }) => {
        const cause = this.#causes.get(type);
        return `the node has ${type}: ${message}${cause ? `, and ${cause}` : ''}`;
      }),
    );
  }

  /** `breaches` are those that are met now, out of `thresholds`. */
  update(thresholds: readonly Threshold[], breaches: readonly Breach[]): void {
    const { config, env, log } = this.#reconciler.context.service;
    const now = env.clock.monotonic();
    for (const threshold of thresholds) {
      const lastedMs = now - (this.#metAt.get(threshold) ?? -Infinity);
      if (breaches.some((each) => each.threshold === threshold)) this.#metAt.set(threshold, now);
      else if (lastedMs >= config.evictionPressureTransitionPeriodMs) this.#metAt.delete(threshold);
      const type = pressureOf(threshold);
      if (!breaches.some((each) => pressureOf(each.threshold) === type)) this.#causes.delete(type);
    }
    const met = [...this.#metAt.keys()];
    const pressures = [...new Set(met.map(pressureOf))].sort().map((type) => {
      const own = met.filter((each) => pressureOf(each) === type);
      return {
        type,
        message: own
          .map(({ signal, below }) => `${signal} fell below ${below}`)
          .sort()
          .join(', '),
      };
    });
    if (isDeepStrictEqual(pressures, this.#reconciler.pressures)) return;
    log[pressures.length > 0 ? 'warn' : 'info']({ pressures }, "the node's pressure has changed");
    this.#reconciler.pressures = pressures;
    this.#changed();
  }

  explain(threshold: Threshold, cause: string | undefined): void {
    if (cause) this.#causes.set(pressureOf(threshold), cause);
    else this.#causes.delete(pressureOf(threshold));
  }
}
