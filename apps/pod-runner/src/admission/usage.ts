import { allContainers, isExtendedResource, type Pod } from '@caulk/pod-spec';
import { podRequest } from '../cri/resources.js';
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

const ANY_ADDRESS = '0.0.0.0';

/** What the admitted pods hold. Devices are not checked here: device-manager gives them out. */
export class Usage {
  readonly #room: NodeRoom;
  readonly #requested = new Map<string, bigint>();
  readonly #withPorts: Pod[] = [];
  #pods = 0;

  constructor(room: NodeRoom, admitted: Iterable<Pod>) {
    this.#room = room;
    for (const pod of admitted) this.add(pod);
  }

  add(pod: Pod): void {
    this.#pods++;
    for (const [resource, amount] of requestsOf(pod)) {
      this.#requested.set(resource, (this.#requested.get(resource) ?? 0n) + amount);
    }
    if (hostPortsOf(pod).length > 0) this.#withPorts.push(pod);
  }

  /**
   * Why the pod does not fit, under the kubelet's reasons. `pluginless` has the amounts of the
   * extended resources that are only counted.
   */
  refusalOf(pod: Pod, pluginless: Record<string, number> = {}): Refusal | undefined {
    const { maxPods, allocatable } = this.#room;
    if (this.#pods >= maxPods) {
      const message = `the node runs its limit of ${maxPods} pods: remove one, or raise --max-pods`;
      return { reason: 'OutOfpods', message };
    }
    for (const [resource, amount] of requestsOf(pod)) {
      const counted = pluginless[resource];
      if (counted === undefined && isExtendedResource(resource)) continue;
      const total =
        counted === undefined ? (allocatable.get(resource) ?? 0n) : BigInt(counted) * 1000n;
      const free = total - (this.#requested.get(resource) ?? 0n);
      if (amount === 0n || amount <= free) continue;
      const show = (value: bigint): string => shown(resource, value > 0n ? value : 0n);
      const message = `it requests ${show(amount)} of ${resource}, and ${show(free)} of ${show(total)} is free: lower its requests, or remove another pod`;
      return { reason: `OutOf${resource}`, message };
    }
    for (const holder of this.#withPorts) {
      const port = sharedPort(pod, holder);
      if (!port) continue;
      const message = `host port ${port} is held by pod ${labelOf(holder)}: give one of them another port`;
      return { reason: 'NodePorts', message };
    }
    return undefined;
  }
}

/** The most that the pod asks for at any one time. */
export function requestsOf(pod: Pod): Amounts {
  const lists = allContainers(pod).map(({ container }) => container.resources?.requests);
  const resources = new Set(
    [...lists, pod.spec.overhead].flatMap((list) => Object.keys(list ?? {})),
  );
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
