import { isUnreachable } from '@caulk/cri';
import type { EvictionSignals } from '@caulk/node';
import type { ContainerStats } from '@caulk/proto/cri';
import { messageOf, NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import type { Reconciler } from '../admission/reconciler.js';
import { labelOf } from '../pod/identity.js';
import type { RunRecord } from '../run/record.js';
import type { Run } from '../run/run.js';
import { type Limit, limitsOf } from './storage-limits.js';
import type { StorageMeter } from './storage-meter.js';

/** The runtime's figure for a writable layer can be this many rounds old. */
const LAYER_LAG_ROUNDS = 2;
/** For a write that something else's delete has hidden. That fills no disk, so it can wait. */
const RECHECK_PERIODS = 10;
/** A pod is walked for at most one part of the time in this many. */
const REST_FACTOR = 5;

interface Measured {
  /** On the monotonic clock. */
  at: number;
  restsUntil: number;
  /** How much more the pod could write then, and what `#churn` stood at. */
  headroom: number;
  churn: number;
  activity?: string | undefined;
  problem?: string;
}

/** It stays the same only while the pod does not run. Undefined if the runtime does not tell. */
function activityOf({ slots }: RunRecord, stats: readonly ContainerStats[]): string | undefined {
  const parts = slots.map(({ current }) => {
    const { cpu, writableLayer } =
      stats.find(({ attributes }) => attributes?.id === current?.id) ?? {};
    const time = current?.state === 'running' ? cpu?.usageCoreNanoSeconds?.value : 'ended';
    return time && [current?.id, time, writableLayer?.usedBytes?.value].join();
  });
  return parts.every(Boolean) ? parts.join() : undefined;
}

/**
 * Holds pods to their storage limits. A walk is dear, so a pod is measured only if it has run, and
 * the disks have changed by as much as it had left.
 */
export class StorageWatch {
  readonly #reconciler: Reconciler;
  readonly #meter: StorageMeter;
  readonly #evict: (run: Run, passed: Limit) => void;
  readonly #measured = new WeakMap<Run, Measured>();
  readonly #underWay = new ScopedMap<Run, undefined>();
  /** The sum of all changes in the disks' use, at each of the last rounds. */
  #churn = [0];
  #signals: EvictionSignals = {};

  constructor(
    reconciler: Reconciler,
    meter: StorageMeter,
    evict: (run: Run, passed: Limit) => void,
  ) {
    this.#reconciler = reconciler;
    this.#meter = meter;
    this.#evict = evict;
  }

  get problems(): string[] {
    return this.#running().flatMap((run) => this.#measured.get(run)?.problem ?? []);
  }

  round(scope: Scope, signals: EvictionSignals): void {
    const { config } = this.#reconciler.context.service;
    if (!config.localStorageCapacityIsolation) return;
    const changes = ['nodefs.available', 'imagefs.available'].map((name) =>
      Math.abs((signals[name]?.available ?? 0) - (this.#signals[name]?.available ?? 0)),
    );
    const churn = changes.reduce((sum, each) => sum + each, this.#churn.at(-1) ?? 0);
    this.#churn = [...this.#churn, churn].slice(-1 - LAYER_LAG_ROUNDS);
    this.#signals = signals;
    const now = scope.clock.monotonic();
    for (const run of this.#running()) {
      const last = this.#measured.get(run);
      if (this.#underWay.has(run) || now < (last?.restsUntil ?? 0)) continue;
      const mayHaveFilled = !last || churn - last.churn >= last.headroom;
      if (!mayHaveFilled && now - last.at < RECHECK_PERIODS * config.volumeStatsAggPeriodMs)
        continue;
      scope.task('storage-limits', labelOf(run.record.pod), async (task) => {
        this.#underWay.set(task, run, undefined);
        await this.#check(task, run, last);
      });
    }
  }

  #running(): Run[] {
    return this.#reconciler.runs.all.filter(
      ({ record: { pod, phase, sandbox } }) =>
        phase.is === 'running' && sandbox && limitsOf(pod, undefined, false).length > 0,
    );
  }

  /** `standing` is a figure that holds unless the pod has run since. */
  async #check(scope: Scope, run: Run, standing: Measured | undefined): Promise<void> {
    const { record, state } = run;
    scope.task('stop-watch', '', async (task) => {
      await state.until(task, () => run.record.phase.is !== 'running');
      scope.end();
    });
    const at = scope.clock.monotonic();
    const churn = this.#churn[0] ?? 0;
    try {
      const stats = await this.#meter.stats(scope, record);
      const activity = activityOf(record, stats);
      if (activity && standing?.activity === activity)
        return void this.#measured.set(run, { ...standing, at, churn });
      const use = await this.#meter.measure(scope, record, stats, 'bytes');
      const { volumes, layers } = await scope.wait(this.#meter.disks(), NO_DEADLINE);
      const limits = limitsOf(record.pod, use, volumes === layers);
      const passed = limits.find(({ bytes, used }) => used > bytes);
      if (passed) this.#evict(run, passed);
      const headroom = Math.min(...limits.map(({ bytes, used }) => bytes - used));
      const restsUntil = at + REST_FACTOR * (scope.clock.monotonic() - at);
      this.#measured.set(run, { at, restsUntil, headroom, churn, activity });
    } catch (error) {
      scope.throwIfAborted();
      const problem = `pod ${labelOf(record.pod)} cannot be held to its storage limits: ${messageOf(error)}. Still trying`;
      this.#measured.set(run, {
        at,
        restsUntil: 0,
        headroom: 0,
        churn,
        ...(!isUnreachable(error) && { problem }),
      });
    }
  }
}
