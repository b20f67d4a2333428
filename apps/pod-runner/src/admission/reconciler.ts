import { isDeepStrictEqual } from 'node:util';
import { type PodView, podWaiting, podWarning, type Runs } from '@caulk/contracts';
import { allContainers, fullName, isScheduled, type Pod } from '@caulk/pod-spec';
import { NO_DEADLINE, retry, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import { announce } from '../pod/events.js';
import { identityOf, labelOf } from '../pod/identity.js';
import { WaitingError } from '../pod/waiting.js';
import type { RunContext } from '../run/context.js';
import {
  newRecord,
  resumedRecord,
  type RunRecord,
  SOURCE,
  spansRun,
  STOP_REASON,
  stopFrom,
  type WantedPod,
} from '../run/record.js';
import { type Provenance, Run } from '../run/run.js';
import type { StoredRuns } from '../run/store.js';
import { RUNTIME_NOT_READY } from '../run/waits.js';
import { fingerprintOf, type Listing } from '../runtime/listing.js';
import {
  admissions,
  isResumable,
  keyOf,
  retirements,
  type Sources,
  waitersOf,
} from './decisions.js';
import { followPod } from './follow.js';
import { nodeRoom } from './node-room.js';
import { findStrays, isLeftIn, type Stray, type Strays, withLayoutOf } from './orphans.js';
import { forcedStop, hasEnded, scheduledRecord, stopOf, terminalPhaseOf } from './scheduled.js';
import type { Refusal } from './usage.js';
import { unfinishedRuns, type Waiter, waiterView } from './views.js';

const DRAINING: Refusal = {
  reason: 'NodeShutdown',
  message: 'the node is drained: run `caulk drain --cancel` to start pods again',
};

/** Matches the pods that the sources want with runs: one at a time for each name. */
export class Roster {
  readonly #scope: Scope;
  readonly #context: RunContext;
  readonly #runs: ScopedMap<number, Run>;
  /** Runs that the runtime had at the start, and whose records were lost or damaged. */
  readonly #lost: Set<number>;
  readonly #sources = new Map<string, { ready: boolean; wanted: WantedPod[] }>();
  readonly #reconciled = new Wakeup();
  #waiters = new Map<string, Waiter>();
  /** Undefined until the runtime has been listed. */
  #strays: Strays | undefined;
  #uidsInRuntime = new Set<string>();
  #draining = false;
  #due = false;

  constructor(scope: Scope, context: RunContext, sources: string[], stored: StoredRuns) {
    this.#scope = scope;
    this.#context = context;
    this.#runs = new ScopedMap(() => context.onRunChange());
    for (const source of sources) this.#sources.set(source, { ready: false, wanted: [] });
    this.#lost = stored.damaged;
    for (const record of stored.records) this.#begin(record, 'stored');
  }

  get size(): number {
    return this.#runs.size + this.#waiters.size;
  }

  get draining(): boolean {
    return this.#draining;
  }

  get runs(): Run[] {
    return [...this.#runs.values()].sort((a, b) => a.record.run - b.record.run);
  }

  get podViews(): PodView[] | undefined {
    // With nothing to show, manifests that have not been read must not look like none.
    if (this.#runs.size === 0 && !this.#sources.get(SOURCE.manifests)?.ready) return undefined;
    const waiters = [...this.#waiters.values()].map((each) => waiterView(each, this.#context));
    return [...this.runs.map(({ state }) => state.podView), ...waiters];
  }

  /** Undefined until it is known what the runtime has, since that decides whose devices stay. */
  get snapshot(): Runs | undefined {
    if (!this.#strays) return undefined;
    // An adopted pod's sandbox keeps the kubelet's labels, but its devices pass to its run.
    const adopted = this.#records.filter(({ source }) => source === SOURCE.api);
    const ownUids = new Set(adopted.map(({ pod }) => pod.metadata.uid));
    return {
      highest: this.#context.store.highest,
      runs: unfinishedRuns(this.#records, this.#strays.orphans),
      foreignPodUids: this.#strays.foreignUids.filter((uid) => !ownUids.has(uid)),
    };
  }

  /** Whether anything may still need the directories of this UID. */
  keeps(uid: string): boolean {
    const unread = [...this.#sources.values()].some(({ ready }) => !ready);
    if (unread || !this.#strays || this.#uidsInRuntime.has(uid)) return true;
    return this.#pods?.some(({ metadata }) => metadata.uid === uid) ?? true;
  }

  /** The images of every pod that is wanted, started or not. Undefined while that is not known. */
  get images(): string[] | undefined {
    return this.#pods?.flatMap(allContainers).flatMap(({ container }) => container.image ?? []);
  }

  /** Copies of running pods that a kubelet started, and that are not Caulk's to stop. */
  get problems(): string[] {
    return this.#records.flatMap(({ pod, sandbox, stop }) => {
      const refusal = sandbox?.up && !stop && !isScheduled(pod) ? this.#nameInUse(pod) : undefined;
      return refusal ? `pod ${labelOf(pod)} runs twice: ${refusal.message}` : [];
    });
  }

  async awaitTwin(scope: Scope, pod: Pod): Promise<void> {
    if (isScheduled(pod)) return;
    const isStopping = ({ pod: other, adoptedSandboxes, outcome }: RunRecord): boolean =>
      adoptedSandboxes.length > 0 && !outcome && fullName(other) === fullName(pod);
    while (!this.#strays || this.#due || this.#records.some(isStopping)) {
      await this.#reconciled.wait(scope, NO_DEADLINE);
    }
    const refusal = this.#nameInUse(pod);
    if (refusal) throw new WaitingError(refusal.reason, refusal.message);
  }

  setSource(source: string, ready: boolean, pods: Omit<WantedPod, 'source'>[]): void {
    const known = new Set(this.#sources.get(source)?.wanted.map(({ pod }) => pod));
    this.#sources.set(source, { ready, wanted: pods.map((pod) => ({ ...pod, source })) });
    if (source === SOURCE.api) {
      const byUid = new Map(
        pods.flatMap(({ pod }) => (known.has(pod) ? [] : [[pod.metadata.uid, pod] as const])),
      );
      for (const run of this.#runs.values()) {
        const pod = byUid.get(run.record.pod.metadata.uid);
        if (pod && run.record.source === source && !run.record.retired) followPod(run, pod);
      }
    }
    this.#context.onViewChange();
    this.reconcileSoon();
  }

  setDraining(draining: boolean): void {
    this.#draining = draining;
    this.#context.onViewChange();
    this.reconcileSoon();
  }

  onListing(listing: Listing): void {
    const { store, service } = this.#context;
    for (const { record, observer } of this.#runs.values()) {
      const { sandboxes = [], containers = [] } = listing.get(record.pod.metadata.uid) ?? {};
      observer.compare(fingerprintOf(sandboxes, containers));
    }
    const strays = findStrays(
      listing,
      service.config.agentId,
      (run, uid) =>
        this.#runs.has(run) ||
        this.#records.some((each) => each.pod.metadata.uid === uid && spansRun(each, run)),
    );
    const { highest } = store;
    for (const run of strays.orphans.keys()) {
      if (!this.#strays && run > highest) this.#lost.add(run);
      store.noteStored(run);
    }
    const changed = !isDeepStrictEqual(strays, this.#strays);
    this.#strays = strays;
    this.#uidsInRuntime = new Set(listing.keys());
    if (changed) this.#context.onRunChange();
    // Room can also come from outside, as when huge pages are added.
    if (this.#waiters.size > 0) this.reconcileSoon();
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

  get #records(): RunRecord[] {
    return [...this.#runs.values()].map(({ record }) => record);
  }

  /** Those that are wanted or have a run. Undefined until the manifests have been read. */
  get #pods(): Pod[] | undefined {
    if (!this.#sources.get(SOURCE.manifests)?.ready) return undefined;
    const wanted = [...this.#sources.values()].flatMap((source) => source.wanted);
    return [...wanted, ...this.#records].map(({ pod }) => pod);
  }

  #reconcile(): void {
    const entries = [...this.#sources];
    const sources: Sources = {
      wanted: entries.flatMap(([, { wanted }]) => wanted),
      ready: new Set(entries.filter(([, { ready }]) => ready).map(([name]) => name)),
    };
    const inCluster = this.#context.service.config.kubeconfig !== undefined;
    this.#claimOrphans(sources);
    const isStored = (run: number): boolean => this.#runs.get(run)?.state.isStored ?? false;
    for (const { run, reason } of retirements(this.#records, sources, isStored)) {
      const retiring = this.#runs.get(run);
      const wasDeleted = inCluster && retiring?.record.source === SOURCE.api;
      if (wasDeleted) retiring.stop(forcedStop(retiring.record.pod, this.#scope.clock.now()));
      retiring?.retire(reason);
    }
    if (inCluster && sources.ready.has(SOURCE.api)) this.#stopDeletedKubeletPods(sources);
    const waiters = waitersOf(this.#records, sources, this.#draining).filter(
      (waiter) => waiter.source !== SOURCE.api || this.#needsAdmission(waiter),
    );
    if (!this.#draining && this.#strays?.kubeletPods.size) {
      // A kubelet that ran while Caulk was down has also copied the pods that have a run.
      for (const each of [...sources.wanted, ...this.#records]) this.#takeOver(each);
    }
    if (waiters.length + this.#waiters.size > 0) this.#admit(waiters);
  }

  #admit(waiters: WantedPod[]): void {
    const { service, store } = this.#context;
    const room = nodeRoom(
      service,
      waiters.map(({ pod }) => pod),
    );
    const decisions = admissions(this.#records, waiters, room, (each) => this.#obstacleOf(each));
    const before = this.#waiters;
    this.#waiters = new Map();
    for (const [wanted, refusal] of decisions) {
      if (!refusal) {
        this.#beginWanted(store.nextNumber(), wanted, 'new');
        continue;
      }
      if (refusal.final) {
        this.#reject(wanted, refusal);
        continue;
      }
      const earlier = before.get(keyOf(wanted));
      this.#waiters.set(keyOf(wanted), {
        wanted,
        refusal,
        since: earlier?.since ?? this.#scope.clock.now(),
      });
      if (refusal.reason !== earlier?.refusal.reason && refusal.reason !== RUNTIME_NOT_READY) {
        announce(service, podWaiting, { pod: identityOf(wanted.pod), ...refusal });
      }
    }
    if (!isDeepStrictEqual(before, this.#waiters)) this.#context.onViewChange();
  }

  #reject(wanted: WantedPod, { reason, message }: Refusal): void {
    const { service, store } = this.#context;
    const now = this.#scope.clock.now();
    const run = this.#begin(scheduledRecord(store.nextNumber(), wanted, now), 'new');
    run?.forgo(stopFrom(now, reason, 0), { outcome: 'Failed', rejection: { reason, message } });
    announce(service, podWarning, { pod: identityOf(wanted.pod), reason, message }, 'warn');
  }

  /** A scheduled pod that a kubelet left is adopted, and one that has ended gets a finished run. */
  #needsAdmission(wanted: WantedPod): boolean {
    const { service, store } = this.#context;
    const { pod, fit, fitFailure } = wanted;
    const { uid } = pod.metadata;
    if (!fit && !hasEnded(pod)) return fitFailure !== undefined;
    if (!this.#strays || this.#records.some((each) => each.pod.metadata.uid === uid)) return true;
    const twin = this.#strays.kubeletScheduled.get(uid);
    if (twin && isLeftIn(service, twin)) {
      this.#beginWanted(store.nextNumber(), wanted, 'found', twin.sandboxIds);
      return false;
    }
    const stop = stopOf(pod, this.#scope.clock.now());
    if (!stop || twin?.live) return true;
    const run = this.#begin(
      scheduledRecord(store.nextNumber(), wanted, this.#scope.clock.now()),
      'new',
    );
    run?.forgo(stop, { outcome: terminalPhaseOf(pod) ?? 'Failed' });
    return false;
  }

  #stopDeletedKubeletPods({ wanted }: Sources): void {
    const { service } = this.#context;
    const left = this.#strays?.kubeletScheduled;
    if (!left?.size) return;
    const known = new Set([...wanted, ...this.#records].map(({ pod }) => pod.metadata.uid));
    for (const [uid, stray] of left) {
      if (known.has(uid) || !isLeftIn(service, stray)) continue;
      this.#retireKubeletPod(stray.pod, stray, STOP_REASON.orphaned);
    }
  }

  #obstacleOf({ pod, fitFailure }: WantedPod): Refusal | undefined {
    if (this.#draining) return DRAINING;
    if (!this.#strays) {
      const message = this.#context.watch.failure ?? 'the container runtime has not answered yet';
      return { reason: RUNTIME_NOT_READY, message };
    }
    if (fitFailure !== undefined) return { reason: 'NodeNotKnown', message: fitFailure };
    return this.#nameInUse(pod);
  }

  #nameInUse(pod: Pod): Refusal | undefined {
    const twin =
      this.#strays?.kubeletPods.get(fullName(pod)) ??
      this.#strays?.kubeletScheduled.get(pod.metadata.uid);
    if (!twin?.live || this.#isBeingTakenOver(twin)) return undefined;
    return {
      reason: 'NameInUse',
      message: `a kubelet with another root directory started a pod of this name: give Caulk that --root-dir, or stop the kubelet and run \`crictl rmp -f ${twin.sandboxIds.join(' ')}\``,
    };
  }

  /** A sandbox with no record is adopted if its record was lost and its pod is still wanted. */
  #claimOrphans(sources: Sources): void {
    const orphans = this.#strays?.orphans;
    if (!orphans) return;
    for (const [run, { pod, source }] of orphans) {
      if (this.#sources.get(source)?.ready === false) continue;
      const wanted = waitersOf(this.#records, sources, true).find(
        (each) => each.pod.metadata.uid === pod.metadata.uid,
      );
      if (wanted?.source === SOURCE.api && !wanted.fit && !hasEnded(wanted.pod)) continue;
      orphans.delete(run);
      if (this.#runs.has(run)) continue;
      if (this.#lost.delete(run) && wanted) {
        this.#beginWanted(run, wanted, 'found');
      } else {
        const found = { pod, source: 'runtime', origin: 'found in the runtime', revision: '' };
        this.#begin(newRecord(run, found, this.#scope.clock.now()), 'found')?.retire(
          STOP_REASON.orphaned,
        );
      }
    }
  }

  #takeOver({ pod: model, source }: WantedPod): void {
    if (source !== SOURCE.manifests) return;
    const twin = this.#strays?.kubeletPods.get(fullName(model));
    if (!twin || this.#isBeingTakenOver(twin)) return;
    if (!isLeftIn(this.#context.service, twin)) return;
    this.#retireKubeletPod(withLayoutOf(model, twin.pod), twin, STOP_REASON.takenOver);
  }

  #retireKubeletPod(pod: Pod, { sandboxIds }: Stray, reason: string): void {
    const found = { pod, source: 'runtime', origin: 'left by a kubelet', revision: '' };
    const record = newRecord(this.#context.store.nextNumber(), found, this.#scope.clock.now());
    this.#begin({ ...record, adoptedSandboxes: sandboxIds }, 'found')?.retire(reason);
  }

  #isBeingTakenOver({ sandboxIds }: Stray): boolean {
    return this.#records.some(({ adoptedSandboxes }) =>
      adoptedSandboxes.some((id) => sandboxIds.includes(id)),
    );
  }

  #beginWanted(
    number: number,
    wanted: WantedPod,
    provenance: Provenance,
    adoptedSandboxes: string[] = [],
  ): void {
    const scheduled = wanted.source === SOURCE.api;
    const drained = this.#records.find(
      (each) => isResumable(each) && keyOf(each) === keyOf(wanted),
    );
    const record = drained
      ? resumedRecord(number, wanted, drained, this.#scope.clock.now())
      : (scheduled ? scheduledRecord : newRecord)(number, wanted, this.#scope.clock.now());
    const run = this.#begin({ ...record, adoptedSandboxes }, drained ? 'found' : provenance);
    if (run && scheduled) followPod(run, wanted.pod);
  }

  #begin(record: RunRecord, provenance: Provenance): Run | undefined {
    const { uid } = record.pod.metadata;
    const heir = (): RunRecord | undefined =>
      this.#records.find(
        ({ run, pod, retired }) => pod.metadata.uid === uid && (run > record.run || !retired),
      );
    this.#scope.task('run', `${record.run} ${labelOf(record.pod)}`, async (scope) => {
      const run = new Run(scope, this.#context, record, provenance);
      // The task owns the entry, so a name is held exactly as long as somebody works on it.
      this.#runs.set(scope, record.run, run);
      // Lets the caller retire it first.
      await Promise.resolve();
      const onFailure = (error: unknown): void => scope.report(error);
      await retry(scope, { firstDelayMs: 1_000, maxDelayMs: 5_000, onFailure }, () =>
        run.live(heir),
      );
      this.#forget(run);
    });
    return this.#runs.get(record.run);
  }

  #forget({ state, record }: Run): void {
    const { watch } = this.#context;
    watch.noteRemoved([...state.view.sandboxes.map(({ id }) => id), ...record.adoptedSandboxes]);
    if (record.adoptedSandboxes.length === 0) return;
    this.#strays?.kubeletPods.delete(fullName(record.pod));
    this.#strays?.kubeletScheduled.delete(record.pod.metadata.uid);
    watch.pollNow();
  }
}
