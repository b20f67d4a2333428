import { EventEmitter } from 'node:events';
import type { SharedKeyed } from '@caulk/bus';
import { type ScheduledPod, scheduledPodsSnapshot } from '@caulk/contracts';
import { listAndWatch } from '@caulk/kube-api';
import {
  CONFIG_ANNOTATION,
  fullName,
  hasFinished,
  type Pod,
  readScheduledPod,
} from '@caulk/pod-spec';
import { type Scope, ScopedMap } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import { isOlder } from '../versions.js';

/** `ignored` names the fields that the pod runs without. */
type Scheduled = ScheduledPod & { ignored: string[] };

/** A pod that the API server has on this node. What is kept for it belongs to its scope. */
export interface BoundPod {
  readonly scope: Scope;
  pod: Pod;
  /** What pod-runner gets. A mirror has none, as it is never run. */
  scheduled?: Scheduled;
}

export function isMirror({ metadata }: Pod): boolean {
  return metadata.annotations?.[CONFIG_ANNOTATION.mirror] !== undefined;
}

function scheduledFrom(given: Pod): Scheduled {
  const { pod, unsupported, ignored } = readScheduledPod(given);
  const gates = new Set(pod.spec.readinessGates?.map(({ conditionType }) => conditionType));
  const conditions = (given.status?.conditions ?? []).filter(({ type }) => gates.has(type));
  const { phase, resourceClaimStatuses } = given.status ?? {};
  const status = {
    conditions,
    ...(hasFinished(given) && { phase }),
    ...(resourceClaimStatuses && { resourceClaimStatuses }),
  };
  return { pod: { ...pod, status }, unsupported, ignored };
}

/**
 * The API server's pods on this node. It emits `pod` with a full name at each change,
 * `scheduled` with a BoundPod when what pod-runner gets has changed, and `listed`.
 */
export class BoundPods extends EventEmitter {
  readonly #scope: Scope;
  readonly #shared: SharedKeyed;
  readonly #byName = new ScopedMap<string, BoundPod>((name) => this.emit('pod', name));
  readonly #byUid = new ScopedMap<string, BoundPod>();
  #listed = false;

  constructor(context: Context) {
    super();
    const { api, bus, config } = context;
    const scope = (this.#scope = context.scope.child('api-pods'));
    this.#shared = bus.shareKeyed(scope, scheduledPodsSnapshot, {
      rest: () => (this.#listed ? {} : undefined),
      keys: () => this.#byUid.keys(),
      entry: (uid) => this.#byUid.get(uid)?.scheduled,
    });
    listAndWatch<Pod>(scope, api, {
      path: '/api/v1/pods',
      fieldSelector: `spec.nodeName=${config.nodeName}`,
      onList: (pods) => this.#replaceAll(pods),
      onChange: (pod, deleted) => (deleted ? this.#forget(pod) : this.#take(pod)),
      onHealth: troubleOf(context, scope, "watch the node's pods"),
    });
  }

  /** Until then, that a pod is not here means nothing. */
  get listed(): boolean {
    return this.#listed;
  }

  names(): Iterable<string> {
    return this.#byName.keys();
  }

  named(name: string): BoundPod | undefined {
    const bound = this.#byName.get(name);
    return bound?.scope.aborted ? undefined : bound;
  }

  /** Throws if there is none. */
  withUid(uid: string): BoundPod {
    const bound = this.#byUid.get(uid);
    if (bound && !bound.scope.aborted) return bound;
    throw new Error(
      this.#listed
        ? 'the API server no longer has the pod'
        : "the API server has not yet listed the node's pods",
    );
  }

  /** Takes the answer to a write, ahead of the watch. Only the watch may add a pod. */
  refresh(pod: Pod): void {
    if (this.#byUid.get(pod.metadata.uid)?.scope.aborted === false) this.#take(pod);
  }

  #forget({ metadata }: Pod): void {
    this.#byUid.ownerOf(metadata.uid)?.end();
  }

  #replaceAll(pods: Pod[]): void {
    const present = new Set(pods.map(({ metadata }) => metadata.uid));
    for (const [uid, { pod }] of this.#byUid) if (!present.has(uid)) this.#forget(pod);
    for (const pod of pods) this.#put(pod);
    if (this.#listed) return;
    this.#listed = true;
    this.#shared.changed();
    this.emit('listed');
  }

  #take(pod: Pod): void {
    if (!isOlder(pod, this.#byUid.get(pod.metadata.uid)?.pod)) this.#put(pod);
  }

  #put(pod: Pod): void {
    const { uid, name, namespace } = pod.metadata;
    let bound = this.#byUid.get(uid);
    if (!bound || bound.scope.aborted) {
      bound = { scope: this.#scope.child('api-pod', `${namespace}/${name}`), pod };
      if (!isMirror(pod)) bound.scope.onAbort(() => this.#shared.changed(uid));
      this.#byUid.set(bound.scope, uid, bound);
    }
    bound.pod = pod;
    const scheduled = isMirror(pod) ? undefined : scheduledFrom(pod);
    // Most changes are the echo of a status that this node wrote.
    if (JSON.stringify(scheduled) !== JSON.stringify(bound.scheduled)) {
      bound.scheduled = scheduled;
      this.#shared.changed(uid);
      this.emit('scheduled', bound);
    }
    this.#byName.set(bound.scope, fullName(pod), bound);
  }
}
