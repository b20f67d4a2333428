import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { formatBytes } from '@caulk/pod-spec';
import { parseCpuList } from '@caulk/service';
import { readHugePages } from './size.js';

/** One hardware thread. A core and a cache are named by their lowest CPU. */
export interface Cpu {
  id: number;
  core: number;
  cache: number;
  socket: number;
  node: number;
}

export interface NumaNode {
  id: number;
  /** Bytes by resource name. `memory` includes the huge pages. */
  memory: Record<string, number>;
  /** To each node, in the order of their IDs. */
  distances: number[];
}

export interface Topology {
  cpus: Cpu[];
  nodes: NumaNode[];
}

export function readTopology(env: Env, hostRoot: string): Topology {
  const system = join(hostRoot, 'sys/devices/system');
  const read = (...path: string[]): string => env.disk.now.read(join(system, ...path)) ?? '';
  const listIn = (...path: string[]): number[] => parseCpuList(read(...path)) ?? [];
  const memoryOf = (bytes: number, hugePages: string): NumaNode['memory'] => ({
    memory: bytes,
    ...Object.fromEntries(
      [...readHugePages(env, hugePages)].map(([size, total]) => [
        `hugepages-${formatBytes(size)}`,
        Number(total),
      ]),
    ),
  });
  const nodes = listIn('node/online').map((id) => ({
    id,
    memory: memoryOf(
      Number(/MemTotal:\s+(\d+)/.exec(read(`node/node${id}/meminfo`))?.[1] ?? 0) * 1024,
      join(system, `node/node${id}/hugepages`),
    ),
    distances: (read(`node/node${id}/distance`).match(/\d+/g) ?? []).map(Number),
  }));
  const nodeOf = new Map(
    nodes.flatMap(({ id }) => listIn(`node/node${id}/cpulist`).map((cpu) => [cpu, id] as const)),
  );
  const cpus = listIn('cpu/online').map((id) => ({
    id,
    core: listIn(`cpu/cpu${id}/topology/thread_siblings_list`)[0] ?? id,
    cache: listIn(`cpu/cpu${id}/cache/index3/shared_cpu_list`)[0] ?? 0,
    socket: Number(read(`cpu/cpu${id}/topology/physical_package_id`)),
    node: nodeOf.get(id) ?? 0,
  }));
  if (nodes.length > 0) return { cpus, nodes };
  // A kernel that is built without NUMA lists no node.
  const memory = memoryOf(env.machine.memoryBytes(), join(hostRoot, 'sys/kernel/mm/hugepages'));
  return { cpus, nodes: [{ id: 0, memory, distances: [] }] };
}
