import { type Cpu, sortedBy } from '@caulk/node';
import type { Config } from '@caulk/service';

export type CpuOptions = Config['cpuManagerPolicyOptions'];
type Level = Exclude<keyof Cpu, 'id'>;

export function threadsPerCore(cpus: readonly Cpu[]): number {
  return Math.floor(cpus.length / new Set(cpus.map(({ core }) => core)).size);
}

/** Those of the CPUs whose whole core is among them. */
export function wholeCores(cpus: readonly Cpu[], ids: readonly number[]): number[] {
  const given = new Set(ids);
  const broken = new Set(cpus.filter(({ id }) => !given.has(id)).map(({ core }) => core));
  return cpus.filter(({ core }) => !broken.has(core)).map(({ id }) => id);
}

function groupsOf(cpus: readonly Cpu[], level: Level): Map<number, Cpu[]> {
  const groups = new Map<number, Cpu[]>();
  for (const cpu of cpus) groups.set(cpu[level], [...(groups.get(cpu[level]) ?? []), cpu]);
  return groups;
}

/** Tells whether NUMA nodes span no more sockets than so many CPUs need on an empty machine. */
export function onFewestSockets(
  cpus: readonly Cpu[],
  count: number,
): (nodes: readonly number[]) => boolean {
  const sockets = [...groupsOf(cpus, 'socket').values()];
  const fewest = Math.ceil(count / Math.max(...sockets.map(({ length }) => length)));
  const nodesOfEach = sockets.map((socket) => [...groupsOf(socket, 'node').keys()]);
  return (nodes) =>
    nodesOfEach.filter((own) => own.some((id) => nodes.includes(id))).length <= fewest;
}

/** In each socket, one thread of every core before a second of any, and idle cores first. */
function coreByCore(cpus: readonly Cpu[], free: readonly Cpu[]): Cpu[] {
  const sockets = [...groupsOf(free, 'socket').keys()];
  const [allOf, freeOf] = [groupsOf(cpus, 'core'), groupsOf(free, 'core')];
  return sortedBy(free, (cpu) => {
    const siblings = freeOf.get(cpu.core) ?? [];
    const busy = (allOf.get(cpu.core)?.length ?? 0) - siblings.length;
    return [sockets.indexOf(cpu.socket), siblings.indexOf(cpu), busy, cpu.id];
  });
}

/** Whole sockets and NUMA nodes, then whole cores, then threads, each from where the least is free. */
function packed(
  cpus: readonly Cpu[],
  available: readonly Cpu[],
  count: number,
  options: CpuOptions,
): Cpu[] {
  const nested = groupsOf(cpus, 'node').size >= groupsOf(cpus, 'socket').size;
  const upper: Level[] = nested ? ['socket', 'node'] : ['node', 'socket'];
  const taken: Cpu[] = [];
  let free = available;
  const inOrder = (): Cpu[] => {
    const levels = [...upper, 'core' as const].map(
      (level) => [level, groupsOf(free, level)] as const,
    );
    return sortedBy(free, (cpu) => [
      ...levels.flatMap(([level, groups]) => [groups.get(cpu[level])?.length ?? 0, cpu[level]]),
      cpu.id,
    ]);
  };
  const takeWhole = (level: Level): void => {
    const all = groupsOf(cpus, level);
    for (const [key, group] of groupsOf(inOrder(), level)) {
      if (group.length !== all.get(key)?.length || taken.length + group.length > count) continue;
      taken.push(...group);
    }
    free = free.filter((cpu) => !taken.includes(cpu));
  };
  for (const level of upper) takeWhole(level);
  if (options['distribute-cpus-across-cores']) {
    return [...taken, ...coreByCore(cpus, inOrder()).slice(0, count - taken.length)];
  }
  if (options['prefer-align-cpus-by-uncorecache']) {
    takeWhole('cache');
    const fitting = [...groupsOf(inOrder(), 'cache').values()].filter(
      (group) => taken.length + group.length >= count,
    );
    free = sortedBy(fitting, (group) => [group.length])[0] ?? free;
  }
  takeWhole('core');
  return [...taken, ...inOrder().slice(0, count - taken.length)];
}

/** An even share from each of the fewest NUMA nodes that can give one. Undefined if none can. */
function spread(
  cpus: readonly Cpu[],
  available: readonly Cpu[],
  count: number,
  step: number,
): Cpu[] | undefined {
  const nodes = sortedBy([...groupsOf(available, 'node').values()], (group) => [-group.length]);
  const steps = count / step;
  for (let width = 1; width <= nodes.length; width++) {
    const shareOf = (index: number): number =>
      step * (Math.floor(steps / width) + Number(index < steps % width));
    const chosen = nodes.slice(0, width);
    if (chosen.some((group, index) => group.length < shareOf(index))) continue;
    // For one node, the fullest that will do.
    const groups =
      width === 1
        ? sortedBy(
            nodes.filter((group) => group.length >= count),
            (group) => [group.length],
          ).slice(0, 1)
        : chosen;
    return groups.flatMap((group, index) => packed(cpus, group, shareOf(index), {}));
  }
  return undefined;
}

/** Chooses `count` of the available CPUs, or all of them if there are fewer. */
export function takeCpus(
  cpus: readonly Cpu[],
  ids: readonly number[],
  count: number,
  options: CpuOptions,
): number[] {
  const available = cpus.filter(({ id }) => ids.includes(id));
  const step = options['full-pcpus-only'] ? threadsPerCore(cpus) : 1;
  const even = options['distribute-cpus-across-numa']
    ? spread(cpus, available, count, step)
    : undefined;
  const chosen = even ?? packed(cpus, available, count, options);
  return chosen.map(({ id }) => id).sort((a, b) => a - b);
}
