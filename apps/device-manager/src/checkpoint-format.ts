import { fnv1a } from '@caulk/state-file';
import * as z from 'zod';

const NO_NUMA_NODE = '-1';

const idLists = z.array(z.string()).nullable();
const entrySchema = z.object({
  PodUID: z.string(),
  ContainerName: z.string(),
  ResourceName: z.string(),
  DeviceIDs: z.record(z.string().regex(/^-?\d+$/), idLists).nullable(),
  AllocResp: z.base64().nullable(),
});
const dataSchema = z.object({
  PodDeviceEntries: z.array(entrySchema).nullable(),
  RegisteredDevices: z.record(z.string(), idLists).nullable(),
});
const fileSchema = z.object({ Data: dataSchema, Checksum: z.number() });

type StoredEntry = z.infer<typeof entrySchema>;
type StoredData = z.infer<typeof dataSchema>;

/** The devices of one resource that one container has. */
export interface Assignment {
  /** The IDs that it has taken the place of, which pod-runner names until it has the answer. */
  replaces?: readonly string[] | undefined;
  container: string;
  resource: string;
  /** Each device's NUMA nodes, by its ID. */
  devices: ReadonlyMap<string, readonly number[]>;
  /** The plugin's encoded answer to Allocate. Absent if it was lost with a checkpoint. */
  response?: Uint8Array | undefined;
}

export interface CheckpointEntry extends Assignment {
  podUid: string;
}

export interface Checkpoint {
  entries: CheckpointEntry[];
  /** The healthy devices of each resource. */
  registered: Map<string, string[]>;
}

/** The file as the kubelet writes it. The format is the kubelet's, so it has no version of ours. */
export function encodeCheckpoint({ entries, registered }: Checkpoint): string {
  const data: StoredData = {
    PodDeviceEntries: entries.length > 0 ? entries.map(toStored) : null,
    RegisteredDevices: Object.fromEntries(registered),
  };
  return JSON.stringify({ Data: data, Checksum: checksumOf(data) });
}

export function decodeCheckpoint(text: string): Checkpoint {
  const parsed = fileSchema.safeParse(JSON.parse(text));
  if (!parsed.success) throw new Error("it does not have the kubelet's format");
  const { Data: data, Checksum: stored } = parsed.data;
  if (stored !== checksumOf(data)) throw new Error('its checksum does not match');
  const registered = Object.entries(data.RegisteredDevices ?? {});
  return {
    entries: (data.PodDeviceEntries ?? []).map(fromStored),
    registered: new Map(registered.map(([resource, ids]) => [resource, ids ?? []])),
  };
}

/** The entries that can still be read in a damaged file. Their responses are not trusted. */
export function salvageEntries(text: string): CheckpointEntry[] {
  const whole = /\{\s*"PodUID"[^{}]*\{[^{}]*\}[^{}]*\}/g;
  return [...text.matchAll(whole)].flatMap(([json]) => {
    try {
      return [fromStored(entrySchema.parse({ ...(JSON.parse(json) as object), AllocResp: null }))];
    } catch {
      return [];
    }
  });
}

function toStored({
  podUid,
  container,
  resource,
  devices,
  response,
}: CheckpointEntry): StoredEntry {
  const byNode: Record<string, string[]> = {};
  for (const [id, nodes] of devices) {
    for (const node of nodes.length > 0 ? nodes : [NO_NUMA_NODE]) (byNode[node] ??= []).push(id);
  }
  return {
    PodUID: podUid,
    ContainerName: container,
    ResourceName: resource,
    DeviceIDs: byNode,
    AllocResp: response ? Buffer.from(response).toString('base64') : null,
  };
}

function fromStored(entry: StoredEntry): CheckpointEntry {
  const devices = new Map<string, number[]>();
  for (const [node, ids] of Object.entries(entry.DeviceIDs ?? {})) {
    const nodes = node === NO_NUMA_NODE ? [] : [Number(node)];
    for (const id of ids ?? []) devices.set(id, [...(devices.get(id) ?? []), ...nodes]);
  }
  return {
    podUid: entry.PodUID,
    container: entry.ContainerName,
    resource: entry.ResourceName,
    devices,
    response: entry.AllocResp === null ? undefined : Buffer.from(entry.AllocResp, 'base64'),
  };
}

function checksumOf({
  PodDeviceEntries: entries,
  RegisteredDevices: registered,
}: StoredData): number {
  const text =
    `(checkpoint.checkpointData){PodDeviceEntries:([]checkpoint.PodDevicesEntry)${printList(entries?.map(printEntry))}` +
    ` RegisteredDevices:(map[string][]string)${printMap(registered, byBytes)}}`;
  return fnv1a(text);
}

function printEntry(entry: StoredEntry): string {
  const response = entry.AllocResp === null ? null : Buffer.from(entry.AllocResp, 'base64');
  const fields = [
    `PodUID:(string)${entry.PodUID}`,
    `ContainerName:(string)${entry.ContainerName}`,
    `ResourceName:(string)${entry.ResourceName}`,
    `DeviceIDs:(checkpoint.DevicesPerNUMA)${printMap(entry.DeviceIDs, (a, b) => Number(a) - Number(b))}`,
    `AllocResp:([]uint8)${printList(response)}`,
  ];
  return `{${fields.join(' ')}}`;
}

function printList(items: { join(separator: string): string } | null | undefined): string {
  return items ? `[${items.join(' ')}]` : '<nil>';
}

function printMap(
  map: Record<string, string[] | null> | null,
  order: (a: string, b: string) => number,
): string {
  if (!map) return '<nil>';
  const keys = Object.keys(map).sort(order);
  return `map${printList(keys.map((key) => `${key}:${printList(map[key])}`))}`;
}

function byBytes(a: string, b: string): number {
  return Buffer.compare(Buffer.from(a), Buffer.from(b));
}
