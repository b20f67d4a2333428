import type { AllocateRequest } from '@caulk/contracts';

export type ContainerRequest = AllocateRequest['containers'][number];

/** What one container may draw on, of one resource. */
export interface DevicePool {
  limit: number;
  /** The devices of the pod's earlier init containers. */
  reusable: readonly string[];
  /** Healthy, and held by nobody. */
  free: readonly string[];
  nodesOf: (id: string) => readonly number[];
}

export interface Choice {
  limit: number;
  /** What the container gets, whatever the plugin prefers. */
  settled: string[];
  /** Where the rest come from, best first. Empty when nothing is left to choose. */
  candidates: readonly string[];
}

/** A container's limits that are not zero, by resource name. */
export function limitsOf({ limits }: ContainerRequest): [resource: string, limit: number][] {
  return Object.entries(limits)
    .filter(([, limit]) => limit > 0)
    .sort(([a], [b]) => (a < b ? -1 : 1));
}

/** How many devices of each resource a pod takes, given that init containers hand theirs on. */
export function demandOf(containers: readonly ContainerRequest[]): Map<string, number> {
  const demand = new Map<string, number>();
  const kept = new Map<string, number>();
  for (const container of containers) {
    for (const [resource, limit] of limitsOf(container)) {
      const inUse = (kept.get(resource) ?? 0) + limit;
      demand.set(resource, Math.max(demand.get(resource) ?? 0, inUse));
      if (container.kind !== 'init') kept.set(resource, inUse);
    }
  }
  return demand;
}

/** The containers that cannot be running while these start: none runs beside an earlier init one. */
export function idleWhile(
  containers: readonly Pick<ContainerRequest, 'name' | 'kind'>[],
  starting: readonly string[],
): string[] {
  const isIdle = (own: number): boolean =>
    containers.some(
      ({ name }, other) =>
        starting.includes(name) &&
        (own === other || containers[Math.min(own, other)]?.kind === 'init'),
    );
  return containers.filter((_, index) => isIdle(index)).map(({ name }) => name);
}

/** What later containers may reuse, once a container of this kind has been given `ids`. */
export function reusableAfter(
  reusable: readonly string[],
  kind: ContainerRequest['kind'],
  ids: readonly string[],
): string[] {
  if (kind === 'init') return [...new Set([...reusable, ...ids])];
  const taken = new Set(ids);
  return reusable.filter((id) => !taken.has(id));
}

/** Reused devices come first, then those on the hint's NUMA nodes, then any. */
export function narrowChoice(pool: DevicePool, hint: readonly number[] | undefined): Choice {
  const { limit, free, nodesOf } = pool;
  let settled = pool.reusable.slice(0, limit);
  let candidates = free;
  if (hint) {
    const isAligned = (id: string): boolean => nodesOf(id).some((node) => hint.includes(node));
    const aligned = free.filter(isAligned);
    if (aligned.length > limit - settled.length) {
      candidates = aligned;
    } else {
      settled = [...settled, ...aligned];
      candidates = [
        ...free.filter((id) => nodesOf(id).length > 0 && !isAligned(id)),
        ...free.filter((id) => nodesOf(id).length === 0),
      ];
    }
  }
  return { limit, settled, candidates: settled.length < limit ? candidates : [] };
}

/** Takes what the plugin prefers where it is a candidate, and fills any gap. May fall short. */
export function completeChoice(choice: Choice, preferred: readonly string[] = []): string[] {
  const { limit, settled, candidates } = choice;
  const allowed = new Set(preferred.length > 0 ? candidates : []);
  const chosen = new Set(settled);
  for (const source of [preferred.filter((id) => allowed.has(id)), candidates]) {
    for (const id of source) {
      if (chosen.size >= limit) break;
      chosen.add(id);
    }
  }
  return [...chosen];
}
