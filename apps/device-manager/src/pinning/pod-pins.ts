import { sortedBy } from '@caulk/node';
import type { Config } from '@caulk/service';
import { type ContainerRequest, idleWhile } from '../choice.js';
import { MustWait } from '../must-wait.js';
import type { Demand, Placing } from '../topology.js';
import { onFewestSockets, takeCpus, threadsPerCore, wholeCores } from './cpus.js';
import type { Machine } from './machine.js';
import { capacityOf, holds, nodeSets } from './memory.js';
import { peakCount, type Pin } from './pin.js';

export type PinnedContainer = Pick<ContainerRequest, 'name' | 'kind' | 'pin'>;
export type PinningConfig = Pick<
  Config,
  'cpuManagerPolicyOptions' | 'topologyManagerPolicyOptions'
>;

const SHORTAGE = 'UnexpectedAdmissionError';

/** Chooses one pod's CPUs and memory nodes, container by container. It changes only itself. */
export class PodPins {
  /** In start order. */
  pins: Pin[];
  readonly #machine: Machine;
  readonly #config: PinningConfig;
  readonly #containers: readonly PinnedContainer[];
  readonly #others: () => readonly (readonly Pin[])[];

  /** `others` gives the other pods' pins as they are at that moment. */
  constructor(
    machine: Machine,
    config: PinningConfig,
    containers: readonly PinnedContainer[],
    kept: readonly Pin[],
    others: () => readonly (readonly Pin[])[],
  ) {
    this.#machine = machine;
    this.#config = config;
    this.#containers = containers;
    this.pins = [...kept];
    this.#others = others;
  }

  lacks({ name, pin }: PinnedContainer): boolean {
    return pin !== undefined && !this.pins.some(({ container }) => container === name);
  }

  /** What the topology decision must know of these containers. Throws `MustWait` if no place would do. */
  placing(containers: readonly PinnedContainer[]): Placing {
    const { nodes, cpus } = this.#machine;
    const wanted = containers.filter((each) => this.lacks(each));
    const kept = this.pins.filter(({ container }) =>
      containers.some(({ name }) => name === container),
    );
    const keptOn = kept.flatMap((pin) => [
      ...pin.nodes,
      ...cpus.filter(({ id }) => pin.cpus.includes(id)).map(({ node }) => node),
    ]);
    const hasKept = (set: readonly number[]): boolean => keptOn.every((id) => set.includes(id));
    const demands = [
      ...this.#cpuDemand(wanted),
      ...this.#memoryDemand(wanted),
      ...(keptOn.length > 0
        ? [{ what: 'places that it has', serves: hasKept, couldServe: hasKept }]
        : []),
    ];
    const distanceWithin = (set: readonly number[]): number =>
      nodes
        .filter(({ id }) => set.includes(id))
        .flatMap(({ distances }) => distances.filter((_, at) => set.includes(nodes[at]?.id ?? -1)))
        .reduce((sum, each) => sum + each, 0);
    const prefersClosest = this.#config.topologyManagerPolicyOptions['prefer-closest-numa-nodes'];
    return {
      nodes: nodes.map(({ id }) => id),
      demands,
      distanceWithin: prefersClosest ? distanceWithin : undefined,
    };
  }

  /** From the hint's NUMA nodes, as far as they go. Throws `MustWait` if the machine is short. */
  take(container: PinnedContainer, hint: readonly number[] | undefined): void {
    if (!container.pin || !this.lacks(container)) return;
    const isHinted = (node: number): boolean => hint?.includes(node) ?? true;
    const { cpus: all } = this.#machine;
    const { reusable, free } = this.#cpusFor([container], container.pin.cpus);
    const cpus: number[] = [];
    const aligned = (ids: number[]): number[] =>
      all.filter(({ id, node }) => ids.includes(id) && isHinted(node)).map(({ id }) => id);
    for (const source of [aligned(reusable), aligned(free), reusable, free]) {
      const left = source.filter((id) => !cpus.includes(id));
      const count = Math.min(left.length, container.pin.cpus - cpus.length);
      if (count > 0) cpus.push(...takeCpus(all, left, count, this.#config.cpuManagerPolicyOptions));
    }
    const own = new Set(all.filter(({ id }) => cpus.includes(id)).map(({ node }) => node));
    const [nodes = []] = sortedBy(this.#groupsFor([container]), (group) => [
      Number(!group.every(isHinted)),
      group.length,
      Number(!group.some((id) => own.has(id))),
    ]);
    this.pins = this.#with([{ ...pinOf(container, nodes), cpus: cpus.sort((a, b) => a - b) }]);
  }

  #with(added: readonly Pin[]): Pin[] {
    return sortedBy([...this.pins, ...added], ({ container }) => [
      this.#containers.findIndex(({ name }) => name === container),
    ]);
  }

  /** `reusable` are those of the pod's containers that cannot be running beside these. */
  #cpusFor(
    wanted: readonly PinnedContainer[],
    count: number,
  ): Record<'reusable' | 'free', number[]> {
    const { cpus, reservedCpus } = this.#machine;
    const idle = wanted.map(({ name }) => idleWhile(this.#containers, [name]));
    const cpusOf = (pins: readonly Pin[]): number[] => pins.flatMap((pin) => pin.cpus);
    const busy = new Set(
      cpusOf(
        this.pins.filter(({ container }) => !idle.every((names) => names.includes(container))),
      ),
    );
    const taken = new Set([...reservedCpus, ...cpusOf([...this.pins, ...this.#others().flat()])]);
    let reusable = [...new Set(cpusOf(this.pins))].filter((id) => !busy.has(id));
    let free = cpus.map(({ id }) => id).filter((id) => !taken.has(id));
    const available = reusable.length + free.length;
    if (available < count) {
      throw new MustWait(
        SHORTAGE,
        `not enough cpus available to satisfy request: requested=${count}, available=${available}`,
      );
    }
    if (!this.#config.cpuManagerPolicyOptions['full-pcpus-only']) return { reusable, free };
    [reusable, free] = [wholeCores(cpus, reusable), wholeCores(cpus, free)];
    const threads = threadsPerCore(cpus);
    const odd = wanted.find(({ pin }) => (pin?.cpus ?? 0) % threads !== 0);
    if (odd) {
      throw new MustWait(
        'SMTAlignmentError',
        `SMT Alignment Error: requested ${odd.pin?.cpus ?? 0} cpus not multiple cpus per core = ${threads}`,
      );
    }
    if (reusable.length + free.length >= count) return { reusable, free };
    throw new MustWait(
      'SMTAlignmentError',
      `SMT Alignment Error: not enough free physical CPUs: available physical CPUs = ${reusable.length + free.length}, requested CPUs = ${count}, CPUs per core = ${threads}`,
    );
  }

  #cpuDemand(wanted: readonly PinnedContainer[]): Demand[] {
    const count = peakCount(wanted, ({ pin }) => pin?.cpus ?? 0);
    if (count === 0) return [];
    const { cpus } = this.#machine;
    const { reusable, free } = this.#cpusFor(wanted, count);
    const available = cpus.filter(({ id }) => reusable.includes(id) || free.includes(id));
    const enoughOf = (some: typeof cpus) => (nodes: readonly number[]) =>
      some.filter(({ node }) => nodes.includes(node)).length >= count;
    const isAligned = this.#config.cpuManagerPolicyOptions['align-by-socket']
      ? onFewestSockets(cpus, count)
      : undefined;
    return [{ what: 'CPUs', serves: enoughOf(available), couldServe: enoughOf(cpus), isAligned }];
  }

  /** The groups of NUMA nodes that have memory for all of these. None if they ask for none. */
  #groupsFor(wanted: readonly PinnedContainer[]): number[][] {
    const types = typesOf(wanted);
    if (types.length === 0) return [];
    const others = this.#others();
    const groups = nodeSets(this.#machine).filter((group) =>
      holds(
        this.#machine,
        group,
        [...others, this.#with(wanted.map((each) => pinOf(each, group)))],
        types,
      ),
    );
    if (groups.length > 0) return groups;
    throw new MustWait(
      SHORTAGE,
      `no group of NUMA nodes has enough unassigned ${types.join(' and ')} for the container`,
    );
  }

  #memoryDemand(wanted: readonly PinnedContainer[]): Demand[] {
    const groups = this.#groupsFor(wanted);
    if (groups.length === 0) return [];
    return [
      {
        what: 'memory',
        serves: (nodes) => groups.some((group) => group.every((id) => nodes.includes(id))),
        couldServe: (nodes) =>
          typesOf(wanted).every(
            (type) =>
              peakCount(wanted, ({ pin }) => pin?.memory[type] ?? 0) <=
              capacityOf(this.#machine, nodes, type),
          ),
      },
    ];
  }
}

function typesOf(containers: readonly PinnedContainer[]): string[] {
  return [...new Set(containers.flatMap(({ pin }) => Object.keys(pin?.memory ?? {})))];
}

function pinOf({ name, kind, pin }: PinnedContainer, nodes: number[]): Pin {
  return { container: name, kind, cpus: [], nodes, memory: pin?.memory ?? {} };
}
