import type { PodView } from '@caulk/contracts';
import {
  CONFIG_ANNOTATION,
  containerStatusesOf,
  hasFinished,
  isScheduled,
  type Pod,
  podDigest,
} from '@caulk/pod-spec';
import { isMirror } from './bound-pods.js';
import { statusPatch } from './status-patch.js';

/** A manifest that sets its own UID keeps it when edited, so the hash alone may not show an edit. */
const DIGEST_ANNOTATION = 'caulk.io/pod-digest';

export type Write =
  | { kind: 'create-mirror'; mirror: Pod }
  | { kind: 'patch-status'; pod: Pod; status: object }
  | { kind: 'delete'; pod: Pod };

export interface NodeRef {
  name: string;
  uid: string;
}

/**
 * The next write for one pod name. `held` is what the API server has under it, and `views` what
 * pod-runner has, the predecessor first.
 */
export function nextWrite(
  held: Pod | undefined,
  views: readonly PodView[],
  node: NodeRef | undefined,
  keepsHealth = false,
): Write | undefined {
  if (held && !isMirror(held)) {
    const view = views.find(({ pod }) => pod.metadata.uid === held.metadata.uid);
    // Until pod-runner says that the pod has ended, it may be about to start it.
    if (!view) return undefined;
    const ended = held.metadata.deletionTimestamp && hasFinished(view.pod) && !view.stopping;
    return patchOf(held, view, keepsHealth) ?? (ended ? deletionOf(held) : undefined);
  }
  const statics = views.filter(({ pod }) => !isScheduled(pod));
  const mirrored = held?.metadata.annotations?.[CONFIG_ANNOTATION.mirror];
  const view = statics.find(({ pod }) => pod.metadata.uid === mirrored) ?? statics[0];
  // Until the runtime answers, it is not known whether the pod has a kubelet's UID.
  if (held && view && view.run === undefined && view.waiting?.reason === 'RuntimeNotReady')
    return undefined;
  if (!held) {
    if (!view || !node || view.pod.metadata.deletionTimestamp) return undefined;
    return { kind: 'create-mirror', mirror: mirrorOf(view.pod, node) };
  }
  return view && reflects(held, view.pod, node)
    ? patchOf(held, view, keepsHealth)
    : deletionOf(held);
}

function patchOf(pod: Pod, view: PodView, keepsHealth: boolean): Write | undefined {
  if (knowsBetter(pod, view)) return undefined;
  const status = statusPatch(pod, view.pod, keepsHealth);
  return status && { kind: 'patch-status', pod, status };
}

/** Whether the server's status, written by this agent or an earlier one, should stand. */
function knowsBetter(held: Pod, { pod, run, waiting, unprobed }: PodView): boolean {
  const hasContainers = (each: Pod): boolean =>
    containerStatusesOf(each).some(({ containerID }) => containerID);
  if (hasFinished(held)) {
    return !hasContainers(pod) || !containerStatusesOf(held).some(({ state }) => state?.running);
  }
  if (
    unprobed &&
    !waiting &&
    !hasFinished(pod) &&
    (!hasContainers(pod) || onlyLacksProbes(held, pod))
  )
    return true;
  // A pod that is being adopted looks new until pod-runner has found its containers.
  const mayBeAdopted = run === undefined || (!waiting && !hasFinished(pod));
  return !isMirror(held) && mayBeAdopted && hasContainers(held) && !hasContainers(pod);
}

/** The same containers run, and one that was ready is not known to be. */
function onlyLacksProbes(held: Pod, pod: Pod): boolean {
  const running = containerStatusesOf(held).filter(({ state }) => state?.running);
  const now = running.map(({ containerID }) =>
    containerStatusesOf(pod).find(
      (each) => each.containerID === containerID && each.state?.running,
    ),
  );
  return now.every(Boolean) && running.some(({ ready }, index) => ready && !now[index]?.ready);
}

function deletionOf(pod: Pod): Write | undefined {
  const { deletionGracePeriodSeconds, finalizers = [] } = pod.metadata;
  const onlyFinalizersKeepIt = deletionGracePeriodSeconds === 0 && finalizers.length > 0;
  return onlyFinalizersKeepIt ? undefined : { kind: 'delete', pod };
}

function reflects(mirror: Pod, pod: Pod, node: NodeRef | undefined): boolean {
  const { annotations = {}, deletionTimestamp, ownerReferences } = mirror.metadata;
  const stopping = pod.metadata.deletionTimestamp !== undefined;
  // The server never lets a pod leave a terminal phase, as a static pod does after a drain.
  const outdated = deletionTimestamp !== undefined || (hasFinished(mirror) && !hasFinished(pod));
  const digest = annotations[DIGEST_ANNOTATION];
  const isAdopted = pod.metadata.annotations?.[CONFIG_ANNOTATION.adopted] !== undefined;
  return (
    annotations[CONFIG_ANNOTATION.mirror] === pod.metadata.uid &&
    // A kubelet's mirror has no digest.
    (digest === undefined ? isAdopted : digest === podDigest(pod)) &&
    (stopping || (!outdated && (!node || ownerReferences?.[0]?.uid === node.uid)))
  );
}

function mirrorOf(pod: Pod, node: NodeRef): Pod {
  const { name, namespace, uid, labels } = pod.metadata;
  const annotations = {
    ...pod.metadata.annotations,
    [CONFIG_ANNOTATION.mirror]: uid,
    [DIGEST_ANNOTATION]: podDigest(pod),
  };
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', ...node, controller: true }];
  // The server gives it a UID of its own.
  const metadata = { name, namespace, uid: '', labels, annotations, ownerReferences };
  return { apiVersion: 'v1', kind: 'Pod', metadata, spec: pod.spec };
}
