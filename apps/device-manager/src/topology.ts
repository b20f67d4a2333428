import { MAX_NUMA_NODES, sortedBy } from '@caulk/node';
import type { DevicePool } from './choice.js';

export type TopologyPolicy = 'none' | 'best-effort' | 'restricted' | 'single-numa-node';

export interface TopologyPool extends DevicePool {
  /** Every device of the resource, whatever its health or holder. */
  all: readonly string[];
}

/** CPUs or memory that a container or a pod asks for. */
export interface Demand {
  /** Such as `CPUs`. */
  what: string;
  serves: (nodes: readonly number[]) => boolean;
  /** Whether they could, were all of the machine free. */
  couldServe: (nodes: readonly number[]) => boolean;
  /** Such a set is the first choice, and is good enough however many nodes it has. */
  isAligned?: ((nodes: readonly number[]) => boolean) | undefined;
}

/** What is to be aligned with the devices. */
export interface Placing {
  nodes: readonly number[];
  demands: readonly Demand[];
  /** Breaks the tie between sets of one size, before their numbers do. */
  distanceWithin?: ((nodes: readonly number[]) => number) | undefined;
}

export interface Alignment {
  /** The NUMA nodes to take devices from. Absent if anywhere will do. */
  hint?: number[];
  /** Why the policy does not admit the request as things stand. */
  refusal?: string;
}

/** The narrowest set of NUMA nodes that serves all of a container's or a pod's resources. */
export function align(
  policy: TopologyPolicy,
  pools: readonly TopologyPool[],
  placing?: Placing,
): Alignment {
  const { demands = [], distanceWithin } = placing ?? {};
  if (policy === 'none') return {};
  const placed = pools.filter(({ all, nodesOf }) => all.some((id) => nodesOf(id).length > 0));
  if (placed.length + demands.length === 0) return {};
  const known = new Set(demands.length > 0 ? placing?.nodes : []);
  for (const { all, nodesOf } of placed) {
    for (const id of all) for (const node of nodesOf(id)) known.add(node);
  }
  const nodes = [...known].sort((a, b) => a - b);
  const refuse = (refusal: string): Alignment => (policy === 'best-effort' ? {} : { refusal });
  if (nodes.length > MAX_NUMA_NODES) {
    return refuse(
      `the devices span ${nodes.length} NUMA nodes, and the limit is ${MAX_NUMA_NODES}`,
    );
  }

  const nodesIn = (mask: number): number[] => nodes.filter((_, bit) => mask & (1 << bit));
  const masks = sortedBy(
    Array.from({ length: 2 ** nodes.length - 1 }, (_, index) => index + 1),
    (mask) => [widthOf(mask), distanceWithin?.(nodesIn(mask)) ?? 0, mask],
  );
  const judges = [
    ...placed.map((pool) => judge(pool, nodes, masks)),
    ...demands.map(({ serves, couldServe, isAligned }): Judge => {
      const narrowest = masks.find((mask) => couldServe(nodesIn(mask)));
      return {
        narrowest: narrowest === undefined ? nodes.length : widthOf(narrowest),
        serves: (mask) => serves(nodesIn(mask)),
        isAligned: isAligned && ((mask) => isAligned(nodesIn(mask))),
      };
    }),
  ];
  const what = [
    ...demands.map((each) => each.what),
    ...(placed.length > 0 ? ['devices'] : []),
  ].join(' and ');
  const servesAll = (mask: number): boolean => judges.every(({ serves }) => serves(mask));
  const isPreferred = (mask: number): boolean =>
    judges.every(({ narrowest, isAligned }) => widthOf(mask) <= narrowest || isAligned?.(mask));
  const aligned = masks.filter((mask) => judges.some(({ isAligned }) => isAligned?.(mask)));
  const best = aligned.filter(isPreferred).find(servesAll) ?? masks.find(servesAll);
  if (best === undefined) return refuse(`no set of NUMA nodes has enough free ${what}`);
  const width = widthOf(best);
  if (policy === 'single-numa-node' && width > 1) {
    return refuse(`no single NUMA node has enough free ${what}`);
  }
  if (policy === 'restricted' && !isPreferred(best)) {
    return refuse(`the free ${what} span ${width} NUMA nodes, where fewer could serve`);
  }
  return { hint: nodesIn(best) };
}

interface Judge {
  serves: (mask: number) => boolean;
  /** How few nodes could serve the request, were every device free. */
  narrowest: number;
  isAligned?: ((mask: number) => boolean) | undefined;
}

function judge(pool: TopologyPool, nodes: number[], masks: number[]): Judge {
  const maskOf = (id: string): number =>
    pool.nodesOf(id).reduce((mask, node) => mask | (1 << nodes.indexOf(node)), 0);
  const counter = (ids: readonly string[]): ((mask: number) => number) => {
    const counts = new Map<number, number>();
    for (const own of ids.map(maskOf)) counts.set(own, (counts.get(own) ?? 0) + 1);
    return (mask) => [...counts].reduce((sum, [own, count]) => sum + (own & mask ? count : 0), 0);
  };
  const placedReusable = pool.reusable.filter((id) => maskOf(id) !== 0);
  const [all, free, reusable] = [counter(pool.all), counter(pool.free), counter(placedReusable)];
  const narrowest = masks.find((mask) => all(mask) >= pool.limit);
  return {
    narrowest: narrowest === undefined ? nodes.length : widthOf(narrowest),
    serves: (mask) =>
      reusable(mask) === placedReusable.length && reusable(mask) + free(mask) >= pool.limit,
  };
}

function widthOf(mask: number): number {
  let width = 0;
  for (let rest = mask; rest > 0; rest &= rest - 1) width++;
  return width;
}
