import type { Pressure, Resource } from '@caulk/contracts';
import { allocatable, type NodeAmounts, type NodeInfo, type NodeSize } from '@caulk/node';
import { apiTime, formatBytes, milliValue } from '@caulk/pod-spec';
import { type Config } from '@caulk/service';
import { covers } from '../covers.js';
import { givenIPs, nodeAddresses } from './addresses.js';
import { pressureConditions } from './pressure.js';
import { PLATFORM_LABELS } from './registration.js';
import type { RuntimeState } from './runtime-state.js';
import type { ApiNode, Condition, NodeHandler, NodeStatus, Quantities } from './types.js';

/** The resources that device plugins have served. Any other extended one is the operator's. */
const DEVICE_RESOURCES = 'caulk.io/device-resources';
/** Tells a cloud's controller which of the machine's addresses comes first. */
const PROVIDED_IP = 'alpha.kubernetes.io/provided-node-ip';

export interface Observation {
  nodeInfo: NodeInfo;
  size: NodeSize;
  /** Undefined until pod-runner has answered. */
  pressures: readonly Pressure[] | undefined;
  addresses: readonly string[];
  port: number;
  runtime: Omit<RuntimeState, 'obstacles'>;
  /** Why the node cannot take pods. */
  obstacles: string[];
  /** Undefined until device-manager has answered. */
  resources: readonly Resource[] | undefined;
}

export function deviceResourcesOf(node: ApiNode | undefined): string[] {
  return node?.metadata.annotations?.[DEVICE_RESOURCES]?.split(',').filter(Boolean) ?? [];
}

function quantitiesOf(amounts: NodeAmounts, { hugePages }: NodeSize, config: Config): Quantities {
  return {
    cpu: `${amounts.milliCpu}m`,
    memory: inKi(amounts.memoryBytes),
    ...(config.localStorageCapacityIsolation && {
      'ephemeral-storage': inKi(amounts.storageBytes),
    }),
    pods: String(config.maxPods),
    ...Object.fromEntries(
      [...hugePages].map(([size, bytes]) => [`hugepages-${formatBytes(size)}`, inKi(bytes)]),
    ),
  };
}

function inKi(bytes: bigint): string {
  return `${bytes / 1024n}Ki`;
}

/** The kubelet takes percentages with seven digits. An amount of its that differs only so stays. */
function unlessRounded(own: Quantities, held: Quantities = {}): Quantities {
  const isNear = (name: string): boolean => {
    const ratio = Number(milliValue(held[name])) / Number(milliValue(own[name]));
    const slack = 1e-6 + 1024_000 / Number(milliValue(own[name]));
    return ratio > 0 && Number.isFinite(ratio) && Math.abs(ratio - 1) < slack;
  };
  return { ...own, ...pick(held, ['memory', 'ephemeral-storage'].filter(isNear)) };
}

/** containerd lists them in any order, which must not count as a change. */
function inHeldOrder(handlers: NodeHandler[], held: NodeHandler[] = []): NodeHandler[] {
  const place = ({ name }: NodeHandler): number => held.findIndex((each) => each.name === name);
  return handlers.toSorted((a, b) => place(a) - place(b));
}

/** A resource that has vanished goes to 0 and stays, as pods that name it may still exist. */
function devicesOf(
  served: string[],
  resources: readonly Resource[] | undefined,
  count: 'capacity' | 'allocatable',
): Quantities {
  if (!resources) return {};
  return Object.fromEntries([
    ...served.map((name): [string, string] => [name, '0']),
    ...resources.map((resource): [string, string] => [resource.name, String(resource[count])]),
  ]);
}

function readyCondition(obstacles: string[]): Condition {
  return obstacles.length === 0
    ? {
        type: 'Ready',
        status: 'True',
        reason: 'KubeletReady',
        message: 'kubelet is posting ready status',
      }
    : { type: 'Ready', status: 'False', reason: 'KubeletNotReady', message: obstacles.join('; ') };
}

/** The parts of the status that are the node's to say, without their times. */
export function nodeStatus(config: Config, seen: Observation, node?: ApiNode): NodeStatus {
  const spelled = (amounts: NodeAmounts): Quantities => quantitiesOf(amounts, seen.size, config);
  const served = deviceResourcesOf(node);
  const { version, images, runtimeHandlers, features } = seen.runtime;
  const addresses = nodeAddresses(config, seen.addresses, node);
  const { swapBytes } = seen.size;
  return {
    capacity: { ...spelled(seen.size.capacity), ...devicesOf(served, seen.resources, 'capacity') },
    allocatable: {
      // What an operator has added to the capacity is all allocatable.
      ...node?.status?.capacity,
      ...(!seen.resources && pick(node?.status?.allocatable, served)),
      ...unlessRounded(spelled(allocatable(config, seen.size)), node?.status?.allocatable),
      ...devicesOf(served, seen.resources, 'allocatable'),
    },
    conditions: [
      ...pressureConditions(seen.pressures, node?.status?.conditions),
      readyCondition(seen.obstacles),
    ],
    ...(addresses && { addresses }),
    daemonEndpoints: { kubeletEndpoint: { Port: seen.port } },
    nodeInfo: {
      ...seen.nodeInfo,
      ...(version && { containerRuntimeVersion: version }),
      ...(swapBytes > 0n && { swap: { capacity: Number(swapBytes) } }),
    },
    ...(images && { images }),
    ...(runtimeHandlers && {
      runtimeHandlers: inHeldOrder(runtimeHandlers, node?.status?.runtimeHandlers),
    }),
    ...(features && { features }),
  };
}

function pick(quantities: Quantities | undefined, names: string[]): Quantities {
  return Object.fromEntries(
    Object.entries(quantities ?? {}).filter(([name]) => names.includes(name)),
  );
}

/** The server respells quantities, so they are compared by value. */
function hasAmounts(held: Quantities | undefined, wanted: Quantities): boolean {
  return Object.entries(wanted).every(
    ([name, amount]) => held?.[name] !== undefined && milliValue(held[name]) === milliValue(amount),
  );
}

export function conditionOf(node: ApiNode | undefined, type: string): Condition | undefined {
  return node?.status?.conditions?.find((condition) => condition.type === type);
}

export function isCurrent(node: ApiNode, status: NodeStatus): boolean {
  const { capacity, allocatable, conditions, ...rest } = status;
  return (
    hasAmounts(node.status?.capacity, capacity) &&
    hasAmounts(node.status?.allocatable, allocatable) &&
    Object.keys(node.status?.allocatable ?? {}).every((name) => name in allocatable) &&
    conditions.every((condition) => covers(conditionOf(node, condition.type), condition)) &&
    covers(node.status, rest)
  );
}

export function withTimes(status: NodeStatus, now: number, node?: ApiNode): NodeStatus {
  const conditions = status.conditions.map((condition) => {
    const before = conditionOf(node, condition.type);
    const since = before?.status === condition.status ? before.lastTransitionTime : undefined;
    const time = apiTime(now);
    return { ...condition, lastHeartbeatTime: time, lastTransitionTime: since ?? time };
  });
  return { ...status, conditions };
}

export function deviceAnnotation({ resources = [] }: Observation, node?: ApiNode): Quantities {
  const names = new Set([...deviceResourcesOf(node), ...resources.map(({ name }) => name)]);
  return names.size > 0 ? { [DEVICE_RESOURCES]: [...names].sort().join() } : {};
}

/** The labels and annotations that go with the status. A null removes one. */
export function statusMetadata(
  config: Config,
  seen: Observation,
  node?: ApiNode,
): { labels: object; annotations: object } {
  const provided = config.cloudProvider && givenIPs(config).join();
  const stale = node?.metadata.annotations?.[PROVIDED_IP] !== undefined;
  return {
    labels: PLATFORM_LABELS,
    annotations: {
      ...deviceAnnotation(seen, node),
      ...(provided ? { [PROVIDED_IP]: provided } : stale && { [PROVIDED_IP]: null }),
    },
  };
}

/** Conditions merge by type and capacity by name, so what others have written stays. */
export function statusPatch(timed: NodeStatus): object {
  const replace = { $patch: 'replace' };
  return {
    ...timed,
    allocatable: { ...timed.allocatable, ...replace },
    ...(timed.addresses && { addresses: [...timed.addresses, replace] }),
  };
}
