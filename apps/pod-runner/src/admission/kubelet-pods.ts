import { basename, join } from 'node:path';
import { CONFIG_ANNOTATION, type Container, fullName, type Pod } from '@caulk/pod-spec';
import { isUnchangedSince } from '@caulk/service';
import { isRetired, STOP_REASON } from '../run/phase.js';
import { type RunRecord, SOURCE, type WantedPod } from '../run/record.js';
import type { Run } from '../run/run.js';
import { type Admission, beginRun, retireFound } from './begin.js';
import type { Orphan, Orphans } from './orphans.js';

/** As long as a ready pod takes to turn unready under the default probe. */
const PROBING_MS = 30_000;

/** The pods that a kubelet has left in the runtime. */
export class KubeletPods {
  /** The runs of static pods that were just adopted, and whose readiness is not known yet. */
  readonly unprobed = new Set<number>();
  readonly #admission: Admission;
  readonly #orphans: () => Orphans | undefined;

  constructor(admission: Admission, orphans: () => Orphans | undefined) {
    this.#admission = admission;
    this.#orphans = orphans;
  }

  readonly twinOf = (pod: Pod): string[] | undefined => {
    const { kubeletStatic, kubeletScheduled } = this.#orphans() ?? {};
    const twin = kubeletStatic?.get(fullName(pod)) ?? kubeletScheduled?.get(pod.metadata.uid);
    return twin?.live && !this.#hasRun(twin) ? twin.sandboxIds : undefined;
  };

  /** Whether a scheduled pod is up that has yet to be adopted or stopped. */
  get awaitsAdoption(): boolean {
    const left = [...(this.#orphans()?.kubeletScheduled.values() ?? [])];
    return left.some((each) => each.live && !this.#hasRun(each) && this.#isLeftHere(each));
  }

  /** A static pod under the UID that a kubelet gave it, if its manifest is still the same. */
  withKubeletUid(wanted: WantedPod): WantedPod {
    const { pod, revision } = wanted;
    const uid = pod.metadata.annotations?.[CONFIG_ANNOTATION.adopted]
      ? undefined
      : this.#uidFor(wanted);
    if (uid === undefined) return wanted;
    const annotations = {
      ...pod.metadata.annotations,
      [CONFIG_ANNOTATION.hash]: uid,
      [CONFIG_ANNOTATION.adopted]: revision,
    };
    return { ...wanted, pod: { ...pod, metadata: { ...pod.metadata, uid, annotations } } };
  }

  /** Takes over a pod as it is. False if no kubelet left it in this root directory. */
  adopt(wanted: WantedPod): boolean {
    const { runs, context } = this.#admission;
    const { pod, source } = wanted;
    const twin = this.#withUidOf(pod);
    if (!twin || runs.records.some((each) => each.pod.metadata.uid === pod.metadata.uid))
      return false;
    const isStatic = source === SOURCE.manifests;
    if (isStatic && !pod.metadata.annotations?.[CONFIG_ANNOTATION.adopted]) return false;
    // A scheduled pod's status has its start.
    const found = {
      adoptedSandboxes: twin.sandboxIds,
      ...(isStatic && { startTime: twin.createdAt }),
    };
    const run = beginRun(this.#admission, wanted, found)?.record.run;
    if (run === undefined || !isStatic) return true;
    this.unprobed.add(run);
    context.service.scope.after(PROBING_MS, () => {
      this.unprobed.delete(run);
      context.onViewChange(run);
    });
    return true;
  }

  /** Gives a run the sandboxes that a kubelet made for its pod while Caulk was away. */
  rejoin({ record, state, observer }: Run): void {
    const known = record.adoptedSandboxes;
    const added = this.#withUidOf(record.pod)?.sandboxIds.filter((id) => !known.includes(id));
    if (!added?.length || isRetired(record.phase)) return;
    state.update({ adoptedSandboxes: [...known, ...added] });
    observer.invalidate();
    state.wake();
  }

  /** Whether a run that wants a new sandbox has yet to see, or has just seen, one that is up. */
  hasSandboxFor({ record, state, observer }: Run): boolean {
    return !!this.#withUidOf(record.pod)?.live && (!observer.isCurrent || !!state.readySandbox);
  }

  /** Stops the scheduled pods that were deleted meanwhile. */
  retireAllBut(known: readonly WantedPod[]): void {
    const left = this.#orphans()?.kubeletScheduled;
    if (!left?.size) return;
    const uids = new Set(known.map(({ pod }) => pod.metadata.uid));
    for (const [uid, orphan] of left) {
      if (!uids.has(uid) && this.#isLeftHere(orphan))
        this.#retire(orphan.pod, orphan, STOP_REASON.orphaned);
    }
  }

  /** Stops a kubelet's copy of a static pod that could not be adopted. */
  takeOver({ pod: model, source }: WantedPod): void {
    const twin = this.#orphans()?.kubeletStatic.get(fullName(model));
    if (source !== SOURCE.manifests || !twin || this.#hasRun(twin) || !this.#isLeftHere(twin))
      return;
    this.#retire(withLayoutOf(model, twin.pod), twin, STOP_REASON.takenOver);
  }

  /** The last listing still has a pod whose run has just removed it. */
  forget({ pod, adoptedSandboxes }: RunRecord): void {
    if (adoptedSandboxes.length === 0) return;
    this.#orphans()?.kubeletStatic.delete(fullName(pod));
    this.#orphans()?.kubeletScheduled.delete(pod.metadata.uid);
    this.#admission.context.watch.pollNow();
  }

  #uidFor({ pod, revision, history }: WantedPod): string | undefined {
    const adopted = this.#admission.runs.records.find(
      (each) =>
        each.pod.metadata.annotations?.[CONFIG_ANNOTATION.adopted] === revision &&
        !isRetired(each.phase),
    );
    const { own, kubeletStatic, doubled } = this.#orphans() ?? {};
    // With its record lost, a sandbox that Caulk made for it since still tells.
    const known =
      adopted ?? [...(own?.values() ?? [])].find((each) => each.adoptedFor === revision);
    if (known) return known.pod.metadata.uid;
    const twin = kubeletStatic?.get(fullName(pod));
    const isFree =
      twin && !doubled?.has(fullName(pod)) && !this.#hasRun(twin) && this.#isLeftHere(twin);
    return isFree && history && isUnchangedSince(twin.seenAt, pod, history)
      ? twin.pod.metadata.uid
      : undefined;
  }

  #withUidOf(pod: Pod): Orphan | undefined {
    const { kubeletStatic, kubeletScheduled } = this.#orphans() ?? {};
    const twin = kubeletScheduled?.get(pod.metadata.uid) ?? kubeletStatic?.get(fullName(pod));
    return twin?.pod.metadata.uid === pod.metadata.uid && this.#isLeftHere(twin) ? twin : undefined;
  }

  #retire(pod: Pod, { sandboxIds }: Orphan, reason: string): void {
    const found = { run: this.#admission.context.store.nextNumber(), adoptedSandboxes: sandboxIds };
    retireFound(this.#admission, { pod, reason, origin: 'left by a kubelet' }, found);
  }

  #hasRun({ sandboxIds }: Orphan): boolean {
    return this.#admission.runs.records.some(({ adoptedSandboxes }) =>
      adoptedSandboxes.some((id) => sandboxIds.includes(id)),
    );
  }

  /** Only a kubelet that used this root directory is known to have stopped: Caulk holds it now. */
  #isLeftHere({ pod }: Orphan): boolean {
    const { uid } = pod.metadata;
    const { env, config } = this.#admission.context.service;
    const isPlainName = uid === basename(uid) && !uid.startsWith('.');
    return isPlainName && env.disk.now.kindOf(join(config.rootDir, 'pods', uid)) !== undefined;
  }
}

/** The annotations do not say which containers are sidecars, or which network a pod is on. */
function withLayoutOf(model: Pod, { spec, ...pod }: Pod): Pod {
  const found = (name: string): Container | undefined =>
    spec.containers.find((container) => container.name === name);
  const initContainers = (model.spec.initContainers ?? []).flatMap(({ name, restartPolicy }) => {
    const container = found(name);
    return container ? [{ ...container, ...(restartPolicy && { restartPolicy }) }] : [];
  });
  const containers = spec.containers.filter(
    ({ name }) => !initContainers.some((container) => container.name === name),
  );
  const layout = { containers, ...(initContainers.length > 0 && { initContainers }) };
  return { ...pod, spec: { ...spec, ...layout, hostNetwork: model.spec.hostNetwork ?? false } };
}
