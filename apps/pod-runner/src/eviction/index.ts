import { readCgroupLayout } from '@caulk/node';
import { retry, type Scope } from '@caulk/scope';
import type { Reconciler } from '../admission/reconciler.js';
import { Conditions } from './conditions.js';
import { Evictor, type EvictorParts, type Watch } from './evictor.js';
import { Figures } from './figures.js';
import { answerMargins } from './margins.js';
import { FASTEST_MS, pauseMs, SLOWEST_MS } from './pace.js';
import { StorageMeter } from './storage-meter.js';
import { StorageWatch } from './storage-watch.js';
import { amountOf, isOnDisk, thresholdsOf } from './thresholds.js';

/** While a threshold is met, and there is no hurry or nothing to be done. */
const PRESSED_MS = 1_000;
const AFTER_FAULT = { firstDelayMs: 1_000, maxDelayMs: SLOWEST_MS };

/** Protects the node. Memory has a loop of its own, so that no walk of a disk delays it. */
export function startEviction(
  reconciler: Reconciler,
  reclaimImages: EvictorParts['reclaimImages'],
): void {
  const { context } = reconciler;
  const { scope, env, config } = context.service;
  const layout = readCgroupLayout(env, config.hostRoot);
  const meter = new StorageMeter(context, layout);
  const figures = new Figures(context, layout, meter);
  const evictor = new Evictor({
    reconciler,
    conditions: new Conditions(reconciler),
    figures,
    meter,
    reclaimImages,
  });
  const storage = new StorageWatch(reconciler, meter, (run, { message, signal }) =>
    evictor.evict(scope, run, signal, { message }),
  );
  const thresholds = thresholdsOf(config);
  const names = new Set(thresholds.map(({ signal }) => signal));
  const watchOf = (onDisk: boolean, read: Watch['read']): Watch => ({
    thresholds: thresholds.filter((each) => isOnDisk(each) === onDisk),
    read,
    signals: {},
    breaches: [],
  });
  const keep = (name: string, loop: (task: Scope) => Promise<never>): void => {
    scope.task('eviction', name, (task) =>
      retry(task, { ...AFTER_FAULT, onFailure: (error) => task.report(error) }, loop),
    );
  };

  const memory = watchOf(false, () => figures.memoryAndPids(names));
  if (memory.thresholds.length > 0) keep('memory', (task) => watchMemory(task, evictor, memory));
  const disks = watchOf(true, (task) => figures.disks(task));
  keep('disks', async (task) => {
    for (let checkedAt = -Infinity; ;) {
      const outcome = await evictor.round(task, disks);
      if (task.clock.monotonic() - checkedAt > SLOWEST_MS - PRESSED_MS) {
        checkedAt = task.clock.monotonic();
        storage.round(task, disks.signals);
      }
      await task.sleep(outcome === 'waiting' ? PRESSED_MS : SLOWEST_MS);
    }
  });
  context.service.addProblems(scope, () => storage.problems);
  answerMargins(reconciler, figures, thresholds);
}

async function watchMemory(scope: Scope, evictor: Evictor, watch: Watch): Promise<never> {
  for (let readAt = -Infinity; ;) {
    const before = watch.signals;
    const outcome = await evictor.round(scope, watch);
    const now = scope.clock.monotonic();
    const pauses = watch.thresholds.map((threshold) => {
      const { signal, resource, below } = threshold;
      const reading = watch.signals[signal];
      if (!reading) return SLOWEST_MS;
      if (watch.breaches.some((each) => each.threshold === threshold))
        return outcome === 'waiting' ? FASTEST_MS : PRESSED_MS;
      const fell =
        ((before[signal] ?? reading).available - reading.available) / Math.max(1, now - readAt);
      const margin = reading.available - amountOf(below, reading.capacity);
      return pauseMs(resource === 'pids' ? 'pids' : 'memory', margin, fell);
    });
    readAt = now;
    await scope.sleep(Math.min(...pauses));
  }
}
