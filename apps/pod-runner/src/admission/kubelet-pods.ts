import { basename, join } from 'node:path';
import { type Container, fullName, type Pod } from '@caulk/pod-spec';
import { STOP_REASON } from '../run/phase.js';
import { type RunRecord, SOURCE, type WantedPod } from '../run/record.js';
import { type Admission, beginRun, retireFound } from './begin.js';
import type { Orphan, Orphans } from './orphans.js';

/** The pods that a kubelet has left in the runtime. */
export class KubeletPods {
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

  /** Takes over a scheduled pod as it is. False if no kubelet left it in this root directory. */
  adopt(wanted: WantedPod): boolean {
    const twin = this.#orphans()?.kubeletScheduled.get(wanted.pod.metadata.uid);
    if (!twin || !this.#isLeftHere(twin)) return false;
    beginRun(this.#admission, wanted, { adoptedSandboxes: twin.sandboxIds });
    return true;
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

  /** Stops the kubelet's copy of a static pod, which has another UID. */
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
