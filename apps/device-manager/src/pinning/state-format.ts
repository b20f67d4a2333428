import { formatCpuList, parseCpuList } from '@caulk/service';
import { fnv1a } from '@caulk/state-file';
import * as z from 'zod';
import type { Machine } from './machine.js';
import type { Pin } from './pin.js';

/** By the pod's UID. */
export type PodsPins = ReadonlyMap<string, readonly Pin[]>;

const byPodAndContainer = <T extends z.ZodType>(
  entry: T,
): z.ZodDefault<z.ZodRecord<z.ZodString, z.ZodRecord<z.ZodString, T>>> =>
  z.record(z.string(), z.record(z.string(), entry)).default({});
const block = z.object({ numaAffinity: z.array(z.int()), type: z.string(), size: z.number() });
const cpuState = z.object({ policyName: z.string(), entries: byPodAndContainer(z.string()) });
const memoryState = z.object({
  policyName: z.string(),
  entries: byPodAndContainer(z.array(block)),
});

type Block = z.infer<typeof block>;

interface NodeState {
  numberOfAssignments: number;
  memoryMap: Record<
    string,
    Record<'total' | 'systemReserved' | 'allocatable' | 'reserved' | 'free', number>
  >;
  cells: number[];
}

/** A file does not say which containers are init ones. */
function blankPin(container: string): Pin {
  return { container, kind: 'app', cpus: [], nodes: [], memory: {} };
}

function decodeEntries<T>(
  entries: Record<string, Record<string, T>>,
  read: (entry: T) => Partial<Pin>,
): PodsPins {
  return new Map(
    Object.entries(entries).map(([uid, containers]) => [
      uid,
      Object.entries(containers).map(([name, entry]) => ({ ...blankPin(name), ...read(entry) })),
    ]),
  );
}

/** The checksum is not asked for: each entry is checked against the machine anyway. Throws for bad text. */
export function decodeCpuState(text: string): { policy: string; pods: PodsPins } {
  const { policyName, entries } = cpuState.parse(JSON.parse(text));
  return {
    policy: policyName,
    pods: decodeEntries(entries, (list) => ({ cpus: parseCpuList(list) ?? [] })),
  };
}

export function decodeMemoryState(text: string): { policy: string; pods: PodsPins } {
  const { policyName, entries } = memoryState.parse(JSON.parse(text));
  const read = (blocks: Block[]): Partial<Pin> => ({
    nodes: blocks[0]?.numaAffinity ?? [],
    memory: Object.fromEntries(blocks.map(({ type, size }) => [type, size])),
  });
  return { policy: policyName, pods: decodeEntries(entries, read) };
}

/** Pods and containers with nothing are left out. */
function entriesOf<T>(
  pods: PodsPins,
  entryOf: (pin: Pin) => T | undefined,
): Record<string, Record<string, T>> {
  const all = [...pods].map(([uid, pins]) => {
    const entries = pins
      .map((pin) => [pin.container, entryOf(pin)] as const)
      .filter((pair): pair is [string, T] => pair[1] !== undefined);
    return [uid, entries] as const;
  });
  return Object.fromEntries(
    all
      .filter(([, entries]) => entries.length > 0)
      .map(([uid, entries]) => [uid, Object.fromEntries(entries)]),
  );
}

/** As Go prints a map. Its keys are all numbers or all ASCII. */
function printMap<T>(map: Record<string, T>, print: (value: T) => string, numeric = false): string {
  const keys = Object.entries(map).sort(([a], [b]) =>
    numeric ? Number(a) - Number(b) : a < b ? -1 : 1,
  );
  return `map[${keys.map(([key, value]) => `${key}:${print(value)}`).join(' ')}]`;
}

function encode(state: { entries: object }, printed: string): string {
  const { entries, ...rest } = state;
  return JSON.stringify({
    ...rest,
    ...(Object.keys(entries).length > 0 && { entries }),
    checksum: fnv1a(printed),
  });
}

export function encodeCpuState(pods: PodsPins, shared: readonly number[]): string {
  const entries = entriesOf(pods, ({ cpus }) => formatCpuList(cpus) || undefined);
  const state = { policyName: 'static', defaultCpuSet: formatCpuList(shared), entries };
  const printed = printMap(entries, (containers) => printMap(containers, String));
  return encode(
    state,
    `(*state.CPUManagerCheckpoint){PolicyName:(string)static DefaultCPUSet:(string)${state.defaultCpuSet} Entries:(map[string]map[string]string)${printed} Checksum:(checksum.Checksum)0}`,
  );
}

/** The kubelet works this out again from the entries, and does not start if it differs. */
function machineStateOf({ nodes }: Machine, blocks: readonly Block[]): Record<string, NodeState> {
  const state = Object.fromEntries(
    nodes.map(({ id, tables }): [string, NodeState] => {
      const unused = Object.entries(tables).map(
        ([type, table]) => [type, { ...table, reserved: 0, free: table.allocatable }] as const,
      );
      return [
        String(id),
        { numberOfAssignments: 0, memoryMap: Object.fromEntries(unused), cells: [id] },
      ];
    }),
  );
  for (const { numaAffinity, type, size } of blocks) {
    let left = size;
    for (const node of numaAffinity.flatMap((id) => state[id] ?? [])) {
      node.numberOfAssignments++;
      node.cells = numaAffinity;
      const table = node.memoryMap[type];
      if (!table) continue;
      const taken = Math.min(left, table.free);
      table.reserved += taken;
      table.free -= taken;
      left -= taken;
    }
  }
  return state;
}

export function encodeMemoryState(pods: PodsPins, machine: Machine): string {
  const entries = entriesOf(pods, ({ nodes, memory }) =>
    nodes.length > 0
      ? Object.entries(memory).map(([type, size]) => ({ numaAffinity: nodes, type, size }))
      : undefined,
  );
  const machineState = machineStateOf(
    machine,
    Object.values(entries).flatMap((containers) => Object.values(containers).flat()),
  );
  const printTable = (table: NodeState['memoryMap'][string]): string =>
    `<*>{TotalMemSize:(uint64)${table.total} SystemReserved:(uint64)${table.systemReserved} Allocatable:(uint64)${table.allocatable} Reserved:(uint64)${table.reserved} Free:(uint64)${table.free}}`;
  const printNode = ({ numberOfAssignments, memoryMap, cells }: NodeState): string =>
    `<*>{NumberOfAssignments:(int)${numberOfAssignments} MemoryMap:(map[v1.ResourceName]*state.MemoryTable)${printMap(memoryMap, printTable)} Cells:([]int)[${cells.join(' ')}]}`;
  const printBlock = ({ numaAffinity, type, size }: Block): string =>
    `{NUMAAffinity:([]int)[${numaAffinity.join(' ')}] Type:(v1.ResourceName)${type} Size:(uint64)${size}}`;
  const printed = printMap(entries, (containers) =>
    printMap(containers, (blocks) => `[${blocks.map(printBlock).join(' ')}]`),
  );
  const state = { policyName: 'Static', machineState, entries };
  return encode(
    state,
    `(*state.MemoryManagerCheckpoint){PolicyName:(string)Static MachineState:(state.NUMANodeMap)${printMap(machineState, printNode, true)} Entries:(state.ContainerMemoryAssignments)${printed} Checksum:(checksum.Checksum)0}`,
  );
}
