import { sortedBy } from '@caulk/node';
import type { Machine } from './machine.js';
import { peakCount, type Pin } from './pin.js';

/** Every set of NUMA nodes, the smallest and then the lowest first. */
export function nodeSets({ nodes }: Machine): number[][] {
  const masks = Array.from({ length: 2 ** nodes.length - 1 }, (_, index) => index + 1);
  const sets = masks.map((mask) => nodes.filter((_, bit) => mask & (1 << bit)).map(({ id }) => id));
  return sortedBy(sets, (set) => [set.length]);
}

export function capacityOf({ nodes }: Machine, group: readonly number[], type: string): number {
  return nodes.reduce(
    (sum, { id, tables }) => sum + (group.includes(id) ? (tables[type]?.allocatable ?? 0) : 0),
    0,
  );
}

/** Nodes that serve a container together serve only as that group, or nobody could tell what each has left. */
export function mayJoin(group: readonly number[], pins: readonly Pin[]): boolean {
  return pins.every(
    ({ nodes }) => nodes.join() === group.join() || !nodes.some((id) => group.includes(id)),
  );
}

/** Whether a group of nodes has all that these pods, each a list in start order, have on it. */
export function holds(
  machine: Machine,
  group: readonly number[],
  pods: readonly (readonly Pin[])[],
  types: readonly string[],
): boolean {
  if (!mayJoin(group, pods.flat())) return false;
  return types.every((type) => {
    const amountOf = ({ nodes, memory }: Pin): number =>
      (nodes.join() === group.join() && memory[type]) || 0;
    return (
      pods.reduce((sum, pins) => sum + peakCount(pins, amountOf), 0) <=
      capacityOf(machine, group, type)
    );
  });
}
