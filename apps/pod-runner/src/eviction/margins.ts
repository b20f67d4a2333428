import { readSignals, type SignalView } from '@caulk/contracts';
import { NO_DEADLINE, type Scope, ScopedMap, TimeoutError } from '@caulk/scope';
import type { Reconciler } from '../admission/reconciler.js';
import { labelOf } from '../pod/identity.js';
import { rank } from './evict.js';
import type { Figure, Figures } from './figures.js';
import { amountOf, isOnDisk, type Threshold } from './thresholds.js';

const PATIENCE_MS = 1_000;
const KEPT_MS = 10_000;

/** Tells `caulk status` how far each signal is from its threshold, and who would go first. */
export function answerMargins(
  reconciler: Reconciler,
  figures: Figures,
  thresholds: readonly Threshold[],
): void {
  const { scope: owner, bus } = reconciler.context.service;
  const signals = new Set(thresholds.map(({ signal }) => signal));
  /** By signal. However often the status is asked for, pods are walked once in `KEPT_MS`. */
  const walks = new ScopedMap<string, Promise<Figure[]>>();

  const figuresOf = (call: Scope, threshold: Threshold): Promise<Figure[]> => {
    const measure = (scope: Scope): Promise<Figure[]> =>
      figures.ofPods(scope, reconciler.runs.all, threshold);
    if (!isOnDisk(threshold)) return measure(call);
    const known = walks.get(threshold.signal);
    if (known) return known;
    const scope = owner.child('storage-figures', threshold.signal);
    const walk = measure(scope).catch(() => []);
    walks.set(scope, threshold.signal, walk);
    scope.task('expiry', '', async (task) => {
      const found = await task.wait(walk, NO_DEADLINE);
      if (found.length > 0) await task.sleep(KEPT_MS);
      scope.end();
    });
    return walk;
  };

  bus.handle(owner, readSignals, async (_request, call) => {
    const disks = await call.wait(figures.disks(call), PATIENCE_MS).catch(() => figures.nodefs());
    const readings = Object.entries({ ...figures.memoryAndPids(signals), ...disks });
    const views = readings.map(async ([signal, { available, capacity }]): Promise<SignalView[]> => {
      const own = thresholds.filter((each) => each.signal === signal);
      if (!own[0]) return [];
      const threshold = Math.max(...own.map(({ below }) => amountOf(below, capacity)));
      const view = { signal, available, threshold, margin: available - threshold };
      try {
        const all = await call.wait(figuresOf(call, own[0]), PATIENCE_MS);
        const [first] = rank(
          own[0],
          capacity,
          all.filter(({ run }) => run.record.phase.is === 'running'),
        );
        return [{ ...view, firstToGo: first && labelOf(first.pod) }];
      } catch (error) {
        if (error instanceof TimeoutError) return [{ ...view, measuring: true }];
        throw error;
      }
    });
    return { signals: (await Promise.all(views)).flat() };
  });
}
