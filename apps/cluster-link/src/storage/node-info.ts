import type { SocketView } from '@caulk/contracts';
import type { ApiNode } from '../node/types.js';
import type { CsiNodeEntry } from './types.js';

const NODE_IDS = 'csi.volume.kubernetes.io/nodeid';
const MAX_INT32 = 2 ** 31 - 1;

/** What a driver has said in `NodeGetInfo`. */
export type DriverInfo = NonNullable<SocketView['csiNode']>;

/** Of two with one name, the newer counts. */
export function registeredDrivers(sockets: readonly SocketView[]): Map<string, DriverInfo> {
  return new Map(
    sockets.flatMap(({ state, plugin, csiNode }) =>
      state === 'registered' && plugin && csiNode ? [[plugin.name, csiNode] as const] : [],
    ),
  );
}

/** Whether a socket may turn out to be this driver's, as each may just after a restart. */
export function mayBeRegistering(sockets: readonly SocketView[], driver: string): boolean {
  return sockets.some(
    ({ state, plugin }) => state === 'registering' && (!plugin || plugin.name === driver),
  );
}

export function entryOf(name: string, { nodeId, topology, maxVolumes }: DriverInfo): CsiNodeEntry {
  return {
    name,
    nodeID: nodeId,
    topologyKeys: Object.keys(topology).sort(),
    ...(maxVolumes > 0 && { allocatable: { count: Math.min(maxVolumes, MAX_INT32) } }),
  };
}

export function isSameEntry(a: CsiNodeEntry, b: CsiNodeEntry): boolean {
  const spelled = ({ nodeID, topologyKeys, allocatable }: CsiNodeEntry): string =>
    JSON.stringify([nodeID, [...(topologyKeys ?? [])].sort(), allocatable?.count]);
  return spelled(a) === spelled(b);
}

export function topologyConflict(
  { metadata }: ApiNode,
  { topology }: DriverInfo,
): string | undefined {
  const labels = new Map(Object.entries(metadata.labels ?? {}));
  for (const [key, value] of Object.entries(topology)) {
    const held = labels.get(key) ?? value;
    if (held === value) continue;
    return `detected topology value collision: driver reported "${key}":"${value}" but existing label is "${key}":"${held}": correct the driver, or remove the Node's label`;
  }
  return undefined;
}

/** Each driver's ID for the node. An annotation that is not such a map counts as empty. */
export function nodeIdsOf({ metadata }: ApiNode): Map<string, unknown> {
  try {
    const ids: unknown = JSON.parse(metadata.annotations?.[NODE_IDS] ?? '{}');
    return new Map(
      typeof ids === 'object' && ids && !Array.isArray(ids) ? Object.entries(ids) : [],
    );
  } catch {
    return new Map();
  }
}

/** For a patch. The annotation goes with its last key. */
export function nodeIdsAnnotation(ids: Iterable<[string, unknown]>): Record<string, string | null> {
  const sorted = [...ids].sort(([a], [b]) => (a < b ? -1 : 1));
  return { [NODE_IDS]: sorted.length > 0 ? JSON.stringify(Object.fromEntries(sorted)) : null };
}

/** The Node's metadata that a driver still needs, if any. */
export function driverMetadata(node: ApiNode, name: string, info: DriverInfo): object | undefined {
  const ids = nodeIdsOf(node);
  const { labels = {} } = node.metadata;
  const isLabelled = Object.entries(info.topology).every(([key, value]) => labels[key] === value);
  if (isLabelled && ids.get(name) === info.nodeId) return undefined;
  return { labels: info.topology, annotations: nodeIdsAnnotation(ids.set(name, info.nodeId)) };
}
