import type { PodView } from '@caulk/contracts';
import { containerStatusesOf, runtimeIdOf } from '@caulk/pod-spec';
import type { ContainerStats, UInt64Value } from '@caulk/proto/cri';

/** Times are in milliseconds since 1970. The other names are those of the kubelet's summary. */
export interface Cpu {
  time: number;
  usageCoreNanoSeconds: number;
  usageNanoCores?: number | undefined;
}

export interface Memory {
  time: number;
  workingSetBytes: number;
  availableBytes?: number | undefined;
  usageBytes?: number | undefined;
  rssBytes?: number | undefined;
  pageFaults?: number | undefined;
  majorPageFaults?: number | undefined;
}

export interface Usage {
  startTime: number;
  cpu: Cpu;
  memory: Memory;
}

export interface ContainerUsage extends Usage {
  id: string;
  name: string;
  writableLayer: ContainerStats['writableLayer'];
}

export interface PodUsage extends Usage {
  podRef: { name: string; namespace: string; uid: string };
  sandboxId: string | undefined;
  containers: ContainerUsage[];
}

export interface Sample {
  node: Usage;
  pods: PodUsage[];
}

export function numberOf(wrapped: UInt64Value | undefined): number | undefined {
  return wrapped && Number(wrapped.value);
}

export function millisecondsOf(nanoseconds: bigint): number {
  return Number(nanoseconds / 1_000_000n);
}

/** Adds the mean rate since an earlier reading of the same counter. */
export function withRate(cpu: Cpu, earlier: Cpu | undefined): Cpu {
  if (!earlier || cpu.time <= earlier.time) return cpu;
  const used = cpu.usageCoreNanoSeconds - earlier.usageCoreNanoSeconds;
  if (used < 0) return cpu;
  return { ...cpu, usageNanoCores: Math.round((used * 1000) / (cpu.time - earlier.time)) };
}

function containersOf(
  { pod }: PodView,
  stats: ReadonlyMap<string | undefined, ContainerStats>,
  earlier: ReadonlyMap<string, Cpu>,
): ContainerUsage[] {
  return containerStatusesOf(pod).flatMap(({ name, containerID, state }) => {
    const id = runtimeIdOf(containerID) ?? '';
    const { cpu, memory, writableLayer } = stats.get(id) ?? {};
    // One that has only just exited has no figures, and zeros would be wrong ones.
    if (!state?.running?.startedAt || !cpu?.usageCoreNanoSeconds || !memory?.workingSetBytes) {
      return [];
    }
    const counter = {
      time: millisecondsOf(cpu.timestamp),
      usageCoreNanoSeconds: Number(cpu.usageCoreNanoSeconds.value),
    };
    return {
      id,
      name,
      startTime: Date.parse(state.running.startedAt),
      cpu: withRate(counter, earlier.get(id)),
      memory: {
        time: millisecondsOf(memory.timestamp),
        workingSetBytes: Number(memory.workingSetBytes.value),
        // The runtime says 0 for a container without a limit.
        availableBytes: memory.availableBytes?.value ? numberOf(memory.availableBytes) : undefined,
        usageBytes: numberOf(memory.usageBytes),
        rssBytes: numberOf(memory.rssBytes),
        pageFaults: numberOf(memory.pageFaults),
        majorPageFaults: numberOf(memory.majorPageFaults),
      },
      writableLayer,
    };
  });
}

function sumOf(containers: ContainerUsage[]): Pick<Usage, 'cpu' | 'memory'> {
  const total = (figure: (container: Usage) => number): number =>
    containers.reduce((sum, container) => sum + figure(container), 0);
  const ifAllKnown = (figure: (container: Usage) => number | undefined): number | undefined =>
    containers.every((container) => figure(container) !== undefined)
      ? total((container) => figure(container) ?? 0)
      : undefined;
  const time = Math.max(...containers.map(({ cpu }) => cpu.time));
  return {
    cpu: {
      time,
      usageCoreNanoSeconds: total(({ cpu }) => cpu.usageCoreNanoSeconds),
      usageNanoCores: ifAllKnown(({ cpu }) => cpu.usageNanoCores),
    },
    memory: {
      time,
      workingSetBytes: total(({ memory }) => memory.workingSetBytes),
      availableBytes: ifAllKnown(({ memory }) => memory.availableBytes),
      usageBytes: ifAllKnown(({ memory }) => memory.usageBytes),
      rssBytes: ifAllKnown(({ memory }) => memory.rssBytes),
      pageFaults: ifAllKnown(({ memory }) => memory.pageFaults),
      majorPageFaults: ifAllKnown(({ memory }) => memory.majorPageFaults),
    },
  };
}

/** The pods with a running container. Of two with one name, the successor is the one that counts. */
export function podUsages(
  views: readonly PodView[],
  stats: readonly ContainerStats[],
  earlier: readonly PodUsage[],
): PodUsage[] {
  const statsById = new Map(stats.map((each) => [each.attributes?.id, each]));
  const earlierById = new Map(
    earlier.flatMap(({ containers }) => containers.map(({ id, cpu }) => [id, cpu] as const)),
  );
  const byName = new Map<string, PodUsage>();
  for (const view of views) {
    const containers = containersOf(view, statsById, earlierById);
    if (containers.length === 0) continue;
    const { name, namespace, uid } = view.pod.metadata;
    const started = view.pod.status?.startTime;
    byName.set(`${namespace}/${name}`, {
      podRef: { name, namespace, uid },
      sandboxId: view.sandboxId,
      startTime: started
        ? Date.parse(started)
        : Math.min(...containers.map(({ startTime }) => startTime)),
      containers,
      ...sumOf(containers),
    });
  }
  return [...byName.values()];
}
