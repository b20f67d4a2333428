import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type PodView, podWaiting, type Runs } from '@caulk/contracts';
import { fullName } from '@caulk/pod-spec';
import { retry, type Scope, ScopedMap } from '@caulk/scope';
import { announce } from '../run/announce.js';
import type { RunContext } from '../run/context.js';
import { RUNTIME_NOT_READY } from '../run/holds.js';
import {
  identityOf,
  labelOf,
  newRecord,
  type RunRecord,
  STOP_REASON,
  type WantedPod,
} from '../run/record.js';
import { type Provenance, Run } from '../run/run.js';
import type { StoredRuns } from '../run/store.js';
import { fingerprintOf, type Listing } from '../runtime/listing.js';
import type { Refusal } from './admission.js';
import { nodeRoom } from './node-room.js';
import { admissions, keyOf, retirements, type Sources, waitersOf } from './plan.js';
import { findStrays, type Stray, type Strays, withLayoutOf } from './strays.js';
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

  get runs(): Run[] {
    return [...this.#runs.values()].sort((a, b) => a.record.run - b.record.run);
  }

  get podViews(): PodView[] | undefined {
    const sources = [...this.#sources.values()];
    // With nothing to show, a source that has not been read must not look empty.
    if (this.#runs.size === 0 && !sources.some(({ ready }) => ready)) return undefined;
    const waiters = [...this.#waiters.values()].map((each) => waiterView(each, this.#context));
    return [...this.runs.map(({ state }) => state.podView), ...waiters];
  }

  /** Undefined until it is known what the runtime has, since that decides whose devices stay. */
  get snapshot(): Runs | undefined {
    if (!this.#strays) return undefined;
    return {
      highest: this.#context.store.highest,
      runs: unfinishedRuns(this.#records, this.#strays.orphans),
      foreignPodUids: this.#strays.foreignUids,
    };
  }

  /** Whether anything may still need the directories of this UID. */
  keeps(uid: string): boolean {
    if (!this.#strays || this.#uidsInRuntime.has(uid)) return true;
    return this.#records.some(({ pod }) => pod.metadata.uid === uid);
  }

  setSource(source: string, ready: boolean, pods: Omit<WantedPod, 'source'>[]): void {
    this.#sources.set(source, { ready, wanted: pods.map((pod) => ({ ...pod, source })) });
    this.#context.onViewChange();
    this.reconcileSoon();
  }

  setDraining(draining: boolean): void {
    this.#draining = draining;
    this.reconcileSoon();
  }

  onListing(listing: Listing): void {
    const { store, service } = this.#context;
    for (const { record, observer } of this.#runs.values()) {
      const { sandboxes = [], containers = [] } = listing.get(record.pod.metadata.uid) ?? {};
      observer.compare(fingerprintOf(sandboxes, containers));
    }
    const strays = findStrays(listing, service.config.agentId, (run) => this.#runs.has(run));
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
    });
  }

  get #records(): RunRecord[] {
    return [...this.#runs.values()].map(({ record }) => record);
  }

  #reconcile(): void {
    const entries = [...this.#sources];
    const sources: Sources = {
      wanted: entries.flatMap(([, { wanted }]) => wanted),
      ready: new Set(entries.filter(([, { ready }]) => ready).map(([name]) => name)),
    };
    this.#claimOrphans(sources);
    for (const { run, reason } of retirements(this.#records, sources, this.#draining)) {
      this.#runs.get(run)?.retire(reason);
    }
    const waiters = waitersOf(this.#records, sources);
    if (waiters.length + this.#waiters.size === 0) return;
    if (!this.#draining) for (const waiter of waiters) this.#takeOver(waiter);
    this.#admit(waiters);
  }

  #admit(waiters: WantedPod[]): void {
    const { service, store } = this.#context;
    const room = nodeRoom(
      service.config,
      waiters.map(({ pod }) => pod),
    );
    const decisions = admissions(this.#records, waiters, room, (each) => this.#obstacleOf(each));
    const before = this.#waiters;
    this.#waiters = new Map();
    for (const [wanted, refusal] of decisions) {
      if (!refusal) {
        this.#begin(newRecord(store.nextNumber(), wanted, Date.now()), 'new');
        continue;
      }
      const earlier = before.get(keyOf(wanted));
      this.#waiters.set(keyOf(wanted), { wanted, refusal, since: earlier?.since ?? Date.now() });
      if (refusal.reason !== earlier?.refusal.reason && refusal.reason !== RUNTIME_NOT_READY) {
        announce(service, podWaiting, { pod: identityOf(wanted.pod), ...refusal });
      }
    }
    if (!isDeepStrictEqual(before, this.#waiters)) this.#context.onViewChange();
  }

  #obstacleOf({ pod }: WantedPod): Refusal | undefined {
    if (this.#draining) return DRAINING;
    if (!this.#strays) {
      const message = this.#context.watch.failure ?? 'the container runtime has not answered yet';
      return { reason: RUNTIME_NOT_READY, message };
    }
    const twin = this.#strays.kubeletPods.get(fullName(pod));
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
      orphans.delete(run);
      if (this.#runs.has(run)) continue;
      const wanted = waitersOf(this.#records, sources).find(
        (each) => each.pod.metadata.uid === pod.metadata.uid,
      );
      if (this.#lost.delete(run) && wanted) {
        this.#begin(newRecord(run, wanted, Date.now()), 'found');
      } else {
        const found = { pod, source: 'runtime', origin: 'found in the runtime', revision: '' };
        this.#begin(newRecord(run, found, Date.now()), 'found')?.retire(STOP_REASON.orphaned);
      }
    }
  }

  /** Only a kubelet that used this root directory is known to have stopped: Caulk holds it now. */
  #takeOver({ pod: model }: WantedPod): void {
    const twin = this.#strays?.kubeletPods.get(fullName(model));
    if (!twin || this.#isBeingTakenOver(twin)) return;
    const { service, store } = this.#context;
    const { uid } = twin.pod.metadata;
    const isPlainName = uid === basename(uid) && !uid.startsWith('.');
    if (!isPlainName || !existsSync(join(service.config.rootDir, 'pods', uid))) return;
    const pod = withLayoutOf(model, twin.pod);
    const found = { pod, source: 'runtime', origin: 'left by a kubelet', revision: '' };
    const record = newRecord(store.nextNumber(), found, Date.now());
    const run = this.#begin({ ...record, adoptedSandboxes: twin.sandboxIds }, 'found');
    run?.retire(STOP_REASON.takenOver);
  }

  #isBeingTakenOver({ sandboxIds }: Stray): boolean {
    return this.#records.some(({ adoptedSandboxes }) =>
      adoptedSandboxes.some((id) => sandboxIds.includes(id)),
    );
  }

  #begin(record: RunRecord, provenance: Provenance): Run | undefined {
    const { uid } = record.pod.metadata;
    const isSuperseded = (): boolean =>
      this.#records.some(({ run, pod }) => run > record.run && pod.metadata.uid === uid);
    this.#scope.task('run', `${record.run} ${labelOf(record.pod)}`, async (scope) => {
      const run = new Run(scope, this.#context, record, provenance);
      // The task owns the entry, so a name is held exactly as long as somebody works on it.
      this.#runs.set(scope, record.run, run);
      // Lets the caller retire it first.
      await Promise.resolve();
      const onFailure = (error: unknown): void => scope.report(error);
      await retry(scope, { firstDelayMs: 1_000, maxDelayMs: 5_000, onFailure }, () =>
        run.live(isSuperseded),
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
    watch.pollNow();
  }
}
