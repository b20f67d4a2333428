import { evictionThresholdMet } from '@caulk/contracts';
import type { EvictionSignals } from '@caulk/node';
import { hasFinished, isScheduled } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { Counter } from '@caulk/service';
import type { Reconciler } from '../admission/reconciler.js';
import { warnAbout } from '../pod/events.js';
import { type Stop, STOP_REASON, stopFrom } from '../run/phase.js';
import type { Run } from '../run/run.js';
import type { Conditions } from './conditions.js';
import {
  evictionMessage,
  graceSecondsFor,
  HARD_GRACE_SECONDS,
  type Leaving,
  mustWait,
  rank,
} from './evict.js';
import type { Figures } from './figures.js';
import type { StorageMeter } from './storage-meter.js';
import { type Breach, dueAmong, isOnDisk, nextBreaches, type Threshold } from './thresholds.js';

const AWAITS_ADOPTION =
  'no pod is evicted until all that run have been adopted, which needs the runtime and the API server';

export interface EvictorParts {
  reconciler: Reconciler;
  conditions: Conditions;
  figures: Figures;
  meter: StorageMeter;
  reclaimImages: (scope: Scope) => Promise<void>;
}

/** `waiting` is for an adoption or an earlier victim's end, and `stuck` says that no pod can be taken. */
export type Outcome = 'calm' | 'waiting' | 'stuck';

/** Some thresholds, with what is known of them. */
export interface Watch {
  readonly thresholds: readonly Threshold[];
  read(scope: Scope): EvictionSignals | Promise<EvictionSignals>;
  signals: EvictionSignals;
  breaches: Breach[];
}

/** Frees a resource that the node is short of: by what nobody needs, and then by one pod at a time. */
export class Evictor {
  readonly #parts: EvictorParts;
  readonly #count: Counter;
  /** Those that were stopping already, and so keep the reason that they had. */
  readonly #hastened = new WeakMap<Run, string>();
  readonly #emptied = new WeakSet<Run>();
  /** The thresholds that are due, and have been announced. */
  readonly #announced = new Set<Threshold>();

  constructor(parts: EvictorParts) {
    this.#parts = parts;
    this.#count = new Counter({
      name: 'kubelet_evictions',
      help: 'Pods evicted, by the signal or the limit that they were evicted for.',
      labelNames: ['eviction_signal'],
      registers: [parts.reconciler.context.service.metrics],
    });
  }

  /** Measures, and evicts at most one pod. */
  async round(scope: Scope, watch: Watch): Promise<Outcome> {
    const { reconciler, conditions, figures } = this.#parts;
    const { config } = reconciler.context.service;
    const due = await this.#measure(scope, watch);
    for (const { threshold, capacity } of due) {
      const stillDue = async (): Promise<Breach | undefined> =>
        (await this.#measure(scope, watch)).find((each) => each.threshold === threshold);
      if (this.#mustWait(threshold)) return 'waiting';
      if (isOnDisk(threshold)) await this.#reclaim(scope, threshold);
      if (isOnDisk(threshold) && !(await stillDue())) continue;
      // A pod with no run cannot be ranked, so another would be evicted in its place.
      if (reconciler.awaitsAdoption) {
        conditions.explain(threshold, AWAITS_ADOPTION);
        return 'waiting';
      }
      const isHard = threshold.graceMs === undefined;
      // A soft threshold is not mended sooner by a pod that is stopping anyway.
      const runs = reconciler.runs.all.filter(
        ({ record }) => isHard || record.phase.is === 'running',
      );
      const [victim] = rank(threshold, capacity, await figures.ofPods(scope, runs, threshold));
      conditions.explain(threshold, victim ? undefined : whyStuck(threshold));
      if (!victim) continue;
      const usage =
        victim.containers ??
        (threshold.resource === 'memory'
          ? await figures.memoryOfContainers(scope, victim.run)
          : new Map<string, number>());
      // Measuring the pods has taken time.
      const breach = await stillDue();
      if (!breach || this.#mustWait(threshold)) return 'waiting';
      for (const run of isHard ? reconciler.runs.all : []) {
        if (this.#leavingOf(run)) run.stop(evictionStop(scope, HARD_GRACE_SECONDS));
      }
      const eviction = {
        resource: threshold.resource,
        message: evictionMessage(breach, victim.pod, usage),
      };
      this.evict(
        scope,
        victim.run,
        threshold.signal,
        eviction,
        graceSecondsFor(threshold, victim.pod, config),
      );
      return 'waiting';
    }
    return due.length > 0 ? 'stuck' : 'calm';
  }

  evict(
    scope: Scope,
    run: Run,
    signal: string,
    eviction: { message: string; resource?: string },
    graceSeconds = HARD_GRACE_SECONDS,
  ): void {
    if (run.record.phase.is === 'running') {
      warnAbout(
        this.#parts.reconciler.context.service,
        run.record.pod,
        STOP_REASON.evicted,
        eviction.message,
      );
      this.#count.inc({ eviction_signal: signal });
    } else if (eviction.resource) {
      this.#hastened.set(run, eviction.resource);
    }
    run.stop(evictionStop(scope, graceSeconds), eviction);
  }

  /** Resolves to the breaches that are due. */
  async #measure(scope: Scope, watch: Watch): Promise<Breach[]> {
    const { conditions, reconciler } = this.#parts;
    watch.signals = await watch.read(scope);
    const now = scope.clock.monotonic();
    watch.breaches = nextBreaches(watch.breaches, watch.thresholds, watch.signals, now);
    conditions.update(watch.thresholds, watch.breaches);
    const due = dueAmong(watch.breaches, now);
    for (const threshold of watch.thresholds) {
      const { signal, resource } = threshold;
      if (!due.some((each) => each.threshold === threshold)) this.#announced.delete(threshold);
      else if (!this.#announced.has(threshold)) {
        this.#announced.add(threshold);
        reconciler.context.service.bus.publish(evictionThresholdMet, { signal, resource });
      }
    }
    return due;
  }

  #leavingOf(run: Run): Leaving | undefined {
    const { phase } = run.record;
    if (phase.is === 'running' || phase.is === 'stopped' || phase.is === 'suspended')
      return undefined;
    if (!phase.eviction && !this.#hastened.has(run)) return undefined;
    const resource = this.#hastened.get(run) ?? phase.eviction?.resource;
    return { resource, isStopping: phase.is === 'stopping', deadline: phase.stop.deadline };
  }

  #mustWait(threshold: Threshold): boolean {
    const { runs, context } = this.#parts.reconciler;
    const leaving = runs.all.flatMap((run) => this.#leavingOf(run) ?? []);
    return mustWait(threshold, leaving, context.service.env.clock.now());
  }

  /**
   * A static pod that has finished keeps its containers, as nothing else has its logs. So does one
   * whose end the API server lacks: on a full disk they may be all that says how it ended.
   */
  async #reclaim(scope: Scope, { signal }: Threshold): Promise<void> {
    const { reconciler, meter, reclaimImages } = this.#parts;
    const disks = await meter.disks();
    const short = signal.startsWith('nodefs') ? disks.volumes : disks.layers;
    if (disks.layers !== short && disks.logs !== short) return;
    for (const run of reconciler.runs.all) {
      const { pod, phase } = run.record;
      if (
        phase.is !== 'stopped' ||
        !isScheduled(pod) ||
        !hasFinished(pod) ||
        this.#emptied.has(run)
      )
        continue;
      await run.removeContainers(scope).then(
        () => this.#emptied.add(run),
        (error: unknown) => {
          scope.throwIfAborted();
          reconciler.context.service.log.debug(`a dead container stays: ${messageOf(error)}`);
        },
      );
    }
    if (disks.layers === short) await reclaimImages(scope);
  }
}

/** Its deadline is firm: no preStop hook or sidecar earns a pod more time. */
function evictionStop({ clock }: Scope, graceSeconds: number): Stop {
  return { ...stopFrom(clock.now(), STOP_REASON.evicted, graceSeconds), afterHookMs: 0 };
}

function whyStuck(threshold: Threshold): string {
  return isOnDisk(threshold)
    ? 'evicting pods would free next to none of it: something else has filled that disk, or a static or critical pod has'
    : 'only static and critical pods are left, which are never evicted: give them limits, or stop one';
}
