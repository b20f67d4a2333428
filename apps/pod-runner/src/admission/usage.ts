import { allContainers, isExtendedResource, type Pod } from '@caulk/pod-spec';
import { podRequest, requestedResources } from '../cri/resources.js';
import { labelOf } from '../pod/identity.js';

/** Thousandths of each resource's unit, by the resource's name. */
export type Amounts = ReadonlyMap<string, bigint>;

export interface NodeRoom {
  maxPods: number;
  allocatable: Amounts;
}

export interface Refusal {
  reason: string;
  message: string;
}

interface HostPort {
  key: string;
  ip: string;
}

interface Shortage {
  resource: string;
  amount: bigint;
  free: bigint;
  total: bigint;
}

const PODS = 'pods';
const ANY_ADDRESS = '0.0.0.0';

/** What the admitted pods hold. Devices are not checked here: device-manager gives them out. */
export class Usage {
  readonly #room: NodeRoom;
  readonly #requested = new Map<string, bigint>();
  readonly #withPorts: Pod[] = [];

  constructor(room: NodeRoom, admitted: Iterable<Pod>) {
    this.#room = room;
    for (const pod of admitted) this.add(pod);
  }

  add(pod: Pod): void {
    for (const [resource, amount] of demandOf(pod)) {
      this.#requested.set(resource, (this.#requested.get(resource) ?? 0n) + amount);
    }
    if (hostPortsOf(pod).length > 0) this.#withPorts.push(pod);
  }

  /**
   * Why the pod does not fit, under the kubelet's reasons. `pluginless` has the amounts of the
   * extended resources that are only counted.
   */
  refusalOf(pod: Pod, pluginless: Record<string, number> = {}): Refusal | undefined {
    const [first] = this.#shortOf(pod, pluginless);
    if (!first) return this.portRefusalOf(pod);
    const { resource, amount, free, total } = first;
    const show = (value: bigint): string => shown(resource, value > 0n ? value : 0n);
    const message =
      resource === PODS
        ? `the node runs its limit of ${this.#room.maxPods} pods: remove one, or raise --max-pods`
        : `it requests ${show(amount)} of ${resource}, and ${show(free)} of ${show(total)} is free: lower its requests, or remove another pod`;
    return { reason: `OutOf${resource}`, message };
  }

  /** How much of each resource must be freed for the pod to fit. */
  shortageOf(pod: Pod, counted: Record<string, number> = {}): Amounts {
    return new Map(
      this.#shortOf(pod, counted).map(({ resource, amount, free }) => [resource, amount - free]),
    );
  }

  portRefusalOf(pod: Pod): Refusal | undefined {
    for (const holder of this.#withPorts) {
      const port = sharedPort(pod, holder);
      if (!port) continue;
      const message = `host port ${port} is held by pod ${labelOf(holder)}: give one of them another port`;
      return { reason: 'NodePorts', message };
    }
    return undefined;
  }

  #shortOf(pod: Pod, counted: Record<string, number>): Shortage[] {
    const { maxPods, allocatable } = this.#room;
    return [...demandOf(pod)].flatMap(([resource, amount]) => {
      const count = resource === PODS ? maxPods : counted[resource];
      if (count === undefined && isExtendedResource(resource)) return [];
      const total = count === undefined ? (allocatable.get(resource) ?? 0n) : BigInt(count) * 1000n;
      const free = total - (this.#requested.get(resource) ?? 0n);
      return amount === 0n || amount <= free ? [] : { resource, amount, free, total };
    });
  }
}

/** Its requests, and its one place among the node's pods. */
export function demandOf(pod: Pod): Amounts {
  return new Map([[PODS, 1000n], ...requestsOf(pod)]);
}

/** The most that the pod asks for at any one time. */
export function requestsOf(pod: Pod): Amounts {
  const resources = new Set([...requestedResources(pod), ...Object.keys(pod.spec.overhead ?? {})]);
  return new Map(
    [...resources].map((name) => [name, podRequest(pod, name) * (name === 'cpu' ? 1n : 1000n)]),
  );
}

/** The first host port of one pod that the other has too. */
export function sharedPort(one: Pod, other: Pod): string | undefined {
  const clash = (a: HostPort, b: HostPort): boolean =>
    a.key === b.key && (a.ip === b.ip || [a.ip, b.ip].includes(ANY_ADDRESS));
  return hostPortsOf(one).find((a) => hostPortsOf(other).some((b) => clash(a, b)))?.key;
}

export function hostPortsOf(pod: Pod): HostPort[] {
  return allContainers(pod)
    .flatMap(({ container, kind }) => (kind === 'init' ? [] : (container.ports ?? [])))
    .flatMap(({ hostPort, protocol = 'TCP', hostIP = ANY_ADDRESS }) =>
      hostPort ? [{ key: `${hostPort}/${protocol}`, ip: hostIP }] : [],
    );
}

function shown(resource: string, milli: bigint): string {
  if (resource === 'cpu') return `${milli}m`;
  const bytes = milli / 1000n;
  return bytes >= 2n ** 20n ? `${bytes / 2n ** 20n}Mi` : `${bytes}`;
}
