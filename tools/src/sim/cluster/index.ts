import { EventEmitter } from 'node:events';
import { type ResourceClaim, uniqueVolumeName } from '@caulk/contracts';
import { hasFinished, type Pod, type PodStatus } from '@caulk/pod-spec';
import type { ChooseDriverFault } from '../actors/driver-work.js';
import type { Kernel } from '../env/kernel.js';
import type { Interruption, Manifests } from '../manifests.js';
import {
  cdiNameOf,
  CLAIM_KINDS,
  handleOf,
  NAMESPACE,
  needsAttachment,
  VOLUME_KINDS,
  type VolumeKind,
} from './catalogue.js';
import { claimNameOf, podOf, type ScheduledSpec, type Size, sized, uidOf } from './pods.js';
import { Storage } from './storage.js';

/** What a pod gets that is deleted by force, or whose deadline has passed by the node's clock. */
const LEAST_GRACE_MS = 2_000;
const CONTROLLER_MS = 200;

export interface ApiPod {
  spec: ScheduledSpec;
  pod: Pod;
  deletion?: Interruption | undefined;
}

/** In GiB. A resize is pending while the two differ. */
export interface VolumeSize {
  volume: number;
  claim: number;
  resizeStatus: string | undefined;
  /** The claim's `resourceVersion`. */
  version: number;
}

interface ClusterEvents {
  /** A watch would tell of something. */
  changed: [];
  statusReported: [spec: ScheduledSpec, status: PodStatus];
  /** The agent has said that nothing of the pod is left to release. */
  podReleased: [spec: ScheduledSpec];
  volumesInUseChanged: [];
}

export function nodeVolumeName(kind: VolumeKind): string {
  return uniqueVolumeName(kind.driver?.name ?? '', handleOf(kind));
}

/** The API server's objects and its controllers. No fault of the node touches them. */
export class Cluster {
  readonly events = new EventEmitter<ClusterEvents>().setMaxListeners(0);
  readonly storage: Storage;
  /** What this seed's pods choose from. The fewer there are, the more pods meet on one. */
  readonly offered: { volumes: VolumeKind[]; claims: string[] };
  /** Each may choose how a driver mishandles a call. */
  readonly driverFaults = new Set<ChooseDriverFault>();
  /** Whether the node can reach the API server. */
  reachable = true;
  /** By UID. */
  readonly pods = new Map<string, ApiPod>();
  /** By name. */
  readonly claims = new Map<string, ResourceClaim>();
  /** The CDI devices that each pod's containers are due, by the pod's ID. */
  readonly cdiNames = new Map<string, string[]>();
  /** By the volume's name. */
  readonly sizes = new Map<string, VolumeSize>();
  volumesInUse = new Set<string>();
  /** By the name in `volumesInUse`, what tells one attachment from the next. */
  readonly attachments = new Map<string, string>();
  readonly #kernel: Kernel;
  readonly #manifests: Manifests;
  #serial = 0;

  constructor(kernel: Kernel, manifests: Manifests) {
    const { random } = kernel;
    this.#kernel = kernel;
    this.#manifests = manifests;
    this.storage = new Storage(kernel);
    const share = random.between(0.15, 1);
    this.offered = {
      volumes: VOLUME_KINDS.filter(() => random.chance(share)),
      claims: Object.keys(CLAIM_KINDS).filter(() => random.chance(share)),
    };
    for (const { name } of VOLUME_KINDS)
      this.sizes.set(name, { volume: 1, claim: 1, resizeStatus: undefined, version: 1 });
    kernel.events.on('clockStepped', () => {
      for (const { deletion } of this.pods.values())
        if (deletion) deletion.cutToMs = LEAST_GRACE_MS;
    });
  }

  named(name: string): ApiPod | undefined {
    return [...this.pods.values()].find(({ spec }) => spec.name === name);
  }

  /** It does nothing while another pod has the name. */
  create(spec: ScheduledSpec): void {
    if (this.named(spec.name)) return;
    const pod = podOf(spec);
    pod.metadata.creationTimestamp = new Date(this.#kernel.wallTime).toISOString();
    this.#manifests.want(spec);
    this.pods.set(uidOf(spec), { spec, pod });
    const cdiNames = spec.scheduled.claims.flatMap((kind) => {
      const { uid, allocation = [] } = this.#reserve(spec, kind);
      return allocation.map(({ driver }) => cdiNameOf(driver, uid));
    });
    this.cdiNames.set(spec.id, cdiNames);
    this.#kernel.trace.note('operator', `creates ${spec.id}: ${JSON.stringify(pod.spec)}`);
    this.changed();
  }

  delete(name: string, force = false): void {
    const held = this.named(name);
    if (!held || (held.deletion && !force)) return;
    const { spec, pod } = held;
    this.#kernel.trace.note('operator', `deletes ${spec.id}${force ? ' by force' : ''}`);
    held.deletion ??= this.#manifests.withdraw(name);
    const deadline = new Date(this.#kernel.wallTime + spec.graceSeconds * 1000);
    pod.metadata = {
      ...pod.metadata,
      deletionTimestamp: deadline.toISOString().replace(/\.\d+Z/, 'Z'),
      deletionGracePeriodSeconds: spec.graceSeconds,
    };
    // The server does not wait for the node to release a pod that has finished.
    if (force || hasFinished(pod)) this.pods.delete(uidOf(spec));
    if (force && held.deletion) held.deletion.cutToMs = LEAST_GRACE_MS;
    this.changed();
  }

  resize(name: string, size: Size): void {
    const held = this.named(name);
    if (!held || held.deletion) return;
    const { metadata, spec } = held.pod;
    const containers = spec.containers.map((each) =>
      each.name === 'main' ? { ...each, resources: { ...each.resources, ...sized(size) } } : each,
    );
    const generation = (metadata.generation ?? 0) + 1;
    held.pod = {
      ...held.pod,
      metadata: { ...metadata, generation },
      spec: { ...spec, containers },
    };
    this.#kernel.trace.note('operator', `resizes ${held.spec.id} to ${JSON.stringify(size)}`);
    this.changed();
  }

  /** As the resizer leaves a claim once the storage system has done its part. */
  grow(name: string): void {
    const size = this.sizes.get(name);
    if (!size) return;
    Object.assign(size, { resizeStatus: 'NodeResizePending', version: size.version + 1 });
    this.#kernel.trace.note('operator', `grows ${name} to ${++size.volume}Gi`);
  }

  /** Takes the agent's word on a pod. */
  report(uid: string, status: PodStatus, released: boolean): void {
    const held = this.pods.get(uid);
    if (!held) return;
    const { spec, pod, deletion } = held;
    this.events.emit('statusReported', spec, status);
    if (!hasFinished(pod)) {
      pod.status = { ...pod.status, ...status };
      // Its owner replaces a pod that the node has ended or refused.
      if (hasFinished(pod) && ['Terminated', 'Evicted', 'OutOfcpu'].includes(status.reason ?? ''))
        this.delete(spec.name);
      if (hasFinished(pod)) this.changed();
    }
    if (!deletion || !released) return;
    this.#kernel.trace.note('control plane', `drops ${spec.id}`);
    this.events.emit('podReleased', spec);
    this.pods.delete(uid);
    this.changed();
  }

  setVolumesInUse(names: Set<string>): void {
    const before = this.volumesInUse;
    if (names.size === before.size && [...names].every((name) => before.has(name))) return;
    this.volumesInUse = names;
    this.#kernel.trace.note('control plane', `has in volumesInUse: ${[...names].join(', ')}`);
    this.events.emit('volumesInUseChanged');
    this.changed();
  }

  changed(): void {
    const { scheduler, random } = this.#kernel;
    this.events.emit('changed');
    scheduler.after(random.latency(CONTROLLER_MS), () => {
      this.#releaseClaims();
      if (this.#attachAndDetach()) this.events.emit('changed');
    });
  }

  get unfinished(): ApiPod[] {
    return [...this.pods.values()].filter(({ pod }) => !hasFinished(pod));
  }

  #reserve(spec: ScheduledSpec, kind: string): ResourceClaim {
    const name = claimNameOf(spec, kind);
    const claim = this.claims.get(name) ?? {
      ...{ namespace: NAMESPACE, name, uid: `${name}-${++this.#serial}`, reservedFor: [] },
      controllerUid: kind === 'own' ? uidOf(spec) : undefined,
    };
    claim.allocation = CLAIM_KINDS[kind]?.map((driver) => ({ driver, pool: 'sim', device: name }));
    claim.reservedFor.push(uidOf(spec));
    this.claims.set(name, claim);
    return claim;
  }

  /** A claim that no pod needs is at times deleted, and then comes back with another UID. */
  #releaseClaims(): void {
    const uids = this.unfinished.map(({ spec }) => uidOf(spec));
    for (const [name, claim] of this.claims) {
      claim.reservedFor = claim.reservedFor.filter((uid) => uids.includes(uid));
      if (claim.reservedFor.length > 0 || !claim.allocation) continue;
      claim.allocation = undefined;
      if (claim.controllerUid ?? this.#kernel.random.chance(0.5)) this.claims.delete(name);
    }
  }

  /** True if it has done either. */
  #attachAndDetach(): boolean {
    const wanted = this.unfinished.flatMap(({ spec }) => spec.scheduled.volumes);
    const due = VOLUME_KINDS.filter(needsAttachment).filter((kind) => {
      const name = nodeVolumeName(kind);
      const isWanted = wanted.some((use) => use.name === kind.name);
      return this.attachments.has(name) ? !isWanted && !this.volumesInUse.has(name) : isWanted;
    });
    for (const name of due.map(nodeVolumeName)) {
      const detaches = this.attachments.delete(name);
      if (!detaches) this.attachments.set(name, `attachment-${++this.#serial}`);
      this.#kernel.trace.note('control plane', `${detaches ? 'detaches' : 'attaches'} ${name}`);
    }
    return due.length > 0;
  }
}
