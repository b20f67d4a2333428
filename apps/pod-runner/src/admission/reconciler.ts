import { isDeepStrictEqual } from 'node:util';
import { podWaiting, type Pressure } from '@caulk/contracts';
import { fullName, hasKubeletUid, isScheduled, type Pod } from '@caulk/pod-spec';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { announce, shortened, warnAbout } from '../pod/events.js';
import { identityOf, labelOf } from '../pod/identity.js';
import { Rejection, WaitingError } from '../pod/waiting.js';
import type { RunContext } from '../run/context.js';
import { isFinished, isRetired, stopFrom } from '../run/phase.js';
import { type RunRecord, SOURCE, type WantedPod } from '../run/record.js';
import { withAmounts } from '../run/resize-plan.js';
import { evictionsOf } from '../run/restarts.js';
import { Runs } from '../run/runs.js';
import { RUNTIME_NOT_READY } from '../run/waits.js';
import type { RuntimeVersion } from '../runtime/facts.js';
import type { Listing } from '../runtime/listing.js';
import { admitAll, canRun, nameInUse, type NodeState, refusalAlone, superseded } from './admit.js';
import { Adoption } from './adoption.js';
import { beginRun, followPod, forgoRun, preempt, settleResize } from './begin.js';
import { KubeletPods } from './kubelet-pods.js';
import { admitResizes } from './resize.js';
import { nodeRoom } from './room.js';
import { forcedStop, isOver, stopOf, terminalPhaseOf } from './scheduled.js';
import type { Refusal } from './usage.js';
import { gated, keyOf, retirements, type Sources, waitersOf } from './wanted.js';

const MANIFESTS_PATIENCE_MS = 30_000;

export interface Waiter extends Refusal {
  wanted: WantedPod;
  since: number;
}

/** Matches the pods that the sources want with runs: one at a time for each name. */
export class Reconciler {
  readonly context: RunContext;
  readonly runs: Runs;
  readonly adoption: Adoption;
  /** The wanted pods that are not admitted, by `keyOf`. */
  waiters = new Map<string, Waiter>();
  /** Why no pod may start. */
  readonly halts = new Set<'drain' | 'shutdown'>();
  /** Set before a move to the kubelet: the static pods that it would start again stay stopped. */
  handingBack = false;
  pressures: readonly Pressure[] = [];
  readonly #scope: Scope;
  readonly #kubeletPods: KubeletPods;
  /** Until a source is ready, a pod's absence from it means nothing. */
  readonly #wanted = new Map<string, { ready: boolean; pods: WantedPod[] }>();
  /** By `keyOf`, from the removal of a static pod's evicted run until its next begins. */
  readonly #evictions = new Map<string, number>();
  readonly #reconciled = new Wakeup();
  #runtime: RuntimeVersion | undefined;
  #due = false;
  /** So that a pod which was removed while the agent was down does not start for a moment. */
  readonly #awaitingManifests: Scope;

  constructor(scope: Scope, context: RunContext) {
    this.#scope = scope;
    this.context = context;
    this.runs = new Runs(scope, context, (record) => {
      this.#kubeletPods.forget(record);
      const { phase } = record;
      if (phase.is !== 'running' && phase.eviction)
        this.#evictions.set(keyOf(record), evictionsOf(record, phase.stop));
    });
    this.adoption = new Adoption(this);
    const awaiting = (this.#awaitingManifests = scope.child('first-scan'));
    awaiting.after(MANIFESTS_PATIENCE_MS, () => awaiting.end());
    awaiting.onAbort(() => this.reconcileSoon());
    this.#kubeletPods = new KubeletPods(this, () => this.adoption.orphans);
    for (const source of [SOURCE.manifests, SOURCE.api])
      this.#wanted.set(source, { ready: false, pods: [] });
  }

  /** Such as `containerd://2.1.4`, once the runtime has answered. */
  get runtimeVersion(): string | undefined {
    return this.#runtime && `${this.#runtime.name}://${this.#runtime.version}`;
  }

  get draining(): boolean {
    return this.halts.size > 0;
  }

  /** Whether a scheduled pod may be up that has no run yet. */
  get awaitsAdoption(): boolean {
    if (this.context.service.config.kubeconfig === undefined) return false;
    const own = this.adoption.orphans?.own;
    return (
      !own ||
      [...own.values()].some(({ live, pod }) => live && isScheduled(pod)) ||
      this.#kubeletPods.awaitsAdoption
    );
  }

  get sources(): Sources {
    const entries = [...this.#wanted];
    return {
      wanted: entries.flatMap(([, { pods }]) => pods),
      ready: new Set(entries.filter(([, { ready }]) => ready).map(([name]) => name)),
    };
  }

  /** Those that are wanted or have a run. Undefined until these sources have been read. */
  knownPods(...sources: string[]): Pod[] | undefined {
    const { wanted, ready } = this.sources;
    if (!sources.every((source) => ready.has(source))) return undefined;
    return [...wanted, ...this.runs.records].map(({ pod }) => pod);
  }

  /** Copies of running pods that a kubelet started, and that are not Caulk's to stop. */
  get problems(): string[] {
    return this.runs.records.flatMap(({ pod, sandbox, phase }) => {
      const isUp = sandbox?.up && phase.is === 'running' && !isScheduled(pod);
      const twin = isUp ? nameInUse(pod, this.#kubeletPods) : undefined;
      return twin ? `pod ${labelOf(pod)} runs twice: ${twin.message}` : [];
    });
  }

  isUnprobed(run: number): boolean {
    return this.#kubeletPods.unprobed.has(run);
  }

  async readmit(scope: Scope, record: RunRecord): Promise<void> {
    const isTwin = ({ pod, source, adoptedSandboxes, phase }: RunRecord): boolean =>
      source === SOURCE.runtime &&
      adoptedSandboxes.length > 0 &&
      !isFinished(phase) &&
      fullName(pod) === fullName(record.pod);
    const awaitsManifests = (): boolean =>
      record.source === SOURCE.manifests && !this.#awaitingManifests.aborted;
    while (!this.#runtime || this.#due || awaitsManifests() || this.runs.records.some(isTwin)) {
      await this.#reconciled.wait(scope, NO_DEADLINE);
    }
    const run = this.runs.get(record.run);
    if (run && this.#kubeletPods.hasSandboxFor(run))
      throw new WaitingError('Adopting', 'a kubelet has started it meanwhile');
    const verdict =
      superseded(record, this.runs.records) ?? canRun(record, this.#nodeFor([record]));
    if (verdict.is === 'admit') return;
    throw new (verdict.is === 'reject' ? Rejection : WaitingError)(verdict.reason, verdict.message);
  }

  refusalAlone(wanted: WantedPod): Refusal | undefined {
    return refusalAlone(
      gated(wanted, this.context.service.config.featureGates),
      this.#nodeFor([wanted]),
    );
  }

  setSource(source: string, ready: boolean, given: Omit<WantedPod, 'source'>[]): void {
    const known = new Set(this.#wanted.get(source)?.pods.map(({ pod }) => pod));
    const pods = given.map((each) =>
      gated({ ...each, source }, this.context.service.config.featureGates),
    );
    const wasReady = this.#wanted.get(source)?.ready;
    this.#wanted.set(source, { ready, pods });
    if (source === SOURCE.manifests) this.#awaitingManifests.end();
    const changed = new Map(
      pods.filter(({ pod }) => !known.has(pod)).map((each) => [keyOf(each), each]),
    );
    for (const run of source === SOURCE.api ? this.runs.all : []) {
      const wanted = changed.get(keyOf(run.record));
      if (wanted && !isRetired(run.record.phase)) followPod(run, wanted);
    }
    if (ready !== wasReady) this.context.onViewChange();
    this.reconcileSoon();
  }

  setHalt(cause: 'drain' | 'shutdown', holds: boolean): void {
    if (holds) this.halts.add(cause);
    else this.halts.delete(cause);
    this.context.onViewChange();
    this.reconcileSoon();
  }

  onListing(listing: Listing, runtime: RuntimeVersion): void {
    this.#runtime = runtime;
    for (const { record, observer } of this.runs.all)
      observer.compare(listing.get(record.pod.metadata.uid));
    this.adoption.onListing(listing);
    // Room can also come from outside, as when huge pages are added.
    if (this.waiters.size > 0) this.reconcileSoon();
  }

  reconcileSoon(): void {
    if (this.#due) return;
    this.#due = true;
    queueMicrotask(() => {
      this.#due = false;
      try {
        if (!this.#scope.aborted) this.#reconcile();
      } catch (error) {
        this.#scope.report(error);
      }
      this.#reconciled.notify();
    });
  }

  #reconcile(): void {
    const manifests = this.#wanted.get(SOURCE.manifests);
    if (manifests)
      manifests.pods = manifests.pods.map((each) => this.#kubeletPods.withKubeletUid(each));
    const { sources, runs } = this;
    const inCluster = this.context.service.config.kubeconfig !== undefined;
    this.adoption.settle(sources, (source) => this.#wanted.get(source)?.ready === false);
    const isStored = (run: number): boolean => runs.get(run)?.state.file.isStored ?? false;
    for (const { run, reason } of retirements(runs.records, sources, isStored)) {
      const retiring = runs.get(run);
      const wasDeleted = inCluster && retiring?.record.source === SOURCE.api;
      if (wasDeleted) retiring.stop(forcedStop(retiring.record.pod, this.#scope.clock.now()));
      retiring?.retire(reason);
    }
    const stops = new Map(
      sources.wanted.flatMap((each) => (each.stop ? [[keyOf(each), each.stop]] : [])),
    );
    for (const run of runs.all) {
      const stop = stops.get(keyOf(run.record));
      if (stop && run.record.phase.is === 'running') run.stop(run.state.stopFor(stop));
      this.#kubeletPods.rejoin(run);
    }
    this.#admitResizes();
    const known = [...sources.wanted, ...runs.records];
    if (inCluster && sources.ready.has(SOURCE.api)) this.#kubeletPods.retireAllBut(known);
    const waiters = waitersOf(runs.records, sources, this.draining).filter((waiter) =>
      waiter.source === SOURCE.api
        ? this.#needsAdmission(waiter)
        : !this.#kubeletPods.adopt(waiter) && (!this.handingBack || hasKubeletUid(waiter.pod)),
    );
    // A kubelet that ran while Caulk was down has also copied the pods that have a run.
    if (!this.draining && sources.ready.has(SOURCE.manifests))
      for (const each of known) this.#kubeletPods.takeOver(each);
    if (waiters.length + this.waiters.size > 0) this.#admit(waiters);
    for (const key of this.#evictions.keys()) {
      if (!waiters.some((each) => keyOf(each) === key)) this.#evictions.delete(key);
    }
  }

  /** Before any new pod, as these have waited longer. */
  #admitResizes(): void {
    const { records } = this.runs;
    const resized = records.flatMap(({ pod, desired }) =>
      desired ? withAmounts(pod, desired.resources) : [],
    );
    if (resized.length === 0) return;
    const { service, node } = this.context;
    for (const [number, refusal] of admitResizes(
      records,
      node,
      nodeRoom(service.env, node, resized),
    )) {
      const run = this.runs.get(number);
      if (run) settleResize(run, refusal);
    }
  }

  /** A scheduled pod that a kubelet left is adopted, and one that has ended gets a finished run. */
  #needsAdmission(wanted: WantedPod): boolean {
    const { pod, fit, fitFailure } = wanted;
    if (!fit && !isOver(pod)) return fitFailure !== undefined;
    const hasRun = this.runs.records.some((each) => each.pod.metadata.uid === pod.metadata.uid);
    if (!this.#runtime || hasRun) return true;
    if (this.#kubeletPods.adopt(wanted)) return false;
    const stop = stopOf(pod, this.#scope.clock.now());
    if (!stop || this.#kubeletPods.twinOf(pod)) return true;
    forgoRun(this, wanted, { stop, outcome: terminalPhaseOf(pod) ?? 'Failed' });
    return false;
  }

  #admit(waiters: WantedPod[]): void {
    const { service } = this.context;
    const now = this.#scope.clock.now();
    const before = this.waiters;
    this.waiters = new Map();
    for (const [wanted, verdict] of admitAll(this.runs.records, waiters, this.#nodeFor(waiters))) {
      if (verdict.is === 'admit') {
        beginRun(this, { ...wanted, evictions: this.#evictions.get(keyOf(wanted)) });
        continue;
      }
      if (verdict.is === 'preempt') {
        // Their stops bring the next round, which decides the waiters that this one has not reached.
        for (const run of this.runs.all) if (verdict.victims.includes(run.record.run)) preempt(run);
        this.waiters = before;
        return;
      }
      const { reason, message } = verdict;
      if (verdict.is === 'reject') {
        forgoRun(this, wanted, {
          stop: stopFrom(now, reason, 0),
          outcome: 'Failed',
          rejection: { reason, message },
        });
        warnAbout(service, wanted.pod, reason, message);
        continue;
      }
      const earlier = before.get(keyOf(wanted));
      this.waiters.set(keyOf(wanted), { wanted, reason, message, since: earlier?.since ?? now });
      if (reason !== earlier?.reason && reason !== RUNTIME_NOT_READY) {
        announce(service, podWaiting, {
          pod: identityOf(wanted.pod),
          reason,
          message: shortened(message),
        });
      }
    }
    if (!isDeepStrictEqual(before, this.waiters)) this.context.onViewChange();
  }

  #nodeFor(pods: WantedPod[]): NodeState {
    const { service, node, watch } = this.context;
    return {
      facts: node,
      room: nodeRoom(
        service.env,
        node,
        pods.map(({ pod }) => pod),
      ),
      draining: this.draining,
      shuttingDown: this.halts.has('shutdown'),
      pressures: this.pressures,
      devices: this.context.deviceCounts(),
      runtime: this.#runtime ?? watch.failure ?? 'the container runtime has not answered yet',
      twinOf: this.#kubeletPods.twinOf,
    };
  }
}
