import type { Resource } from '@caulk/contracts';
import { apiTime } from '@caulk/kube-api';
import { milliValue, wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { covers } from '../covers.js';
import type { Identity, Levels } from './machine.js';
import { type Breaches, pressureConditions, thresholdOf } from './pressure.js';
import type { ApiNode, Condition, NodeStatus, Quantities } from './types.js';

/** The resources that device plugins have served. Any other extended one is the operator's. */
const DEVICE_RESOURCES = 'caulk.io/device-resources';

export interface Observation {
  identity: Identity;
  levels: Levels;
  breaches: Breaches;
  addresses: readonly string[];
  port: number;
  runtimeVersion: string | undefined;
  /** Why the node cannot take pods. */
  obstacles: string[];
  /** Undefined until device-manager has answered. */
  resources: readonly Resource[] | undefined;
}

export function deviceResourcesOf(node: ApiNode | undefined): string[] {
  return node?.metadata.annotations?.[DEVICE_RESOURCES]?.split(',').filter(Boolean) ?? [];
}

function amountsOf(
  config: Config,
  { identity, levels: { signals, hugePages } }: Observation,
): Pick<NodeStatus, 'capacity' | 'allocatable'> {
  const { kubeReserved, systemReserved, evictionHard, maxPods } = config;
  const reserved = (name: string, read: typeof wholeValue): number =>
    Number(read(kubeReserved[name]) + read(systemReserved[name]));
  const totalOf = (signal: string): number => signals[signal]?.capacity ?? 0;
  const leftOf = (name: string, signal: string): number =>
    totalOf(signal) -
    reserved(name, wholeValue) -
    thresholdOf(evictionHard[signal], totalOf(signal));
  const hugeBytes = Object.values(hugePages).reduce((sum, bytes) => sum + bytes, 0);
  const same = {
    pods: String(maxPods),
    ...Object.fromEntries(Object.entries(hugePages).map(([name, bytes]) => [name, inKi(bytes)])),
  };
  return {
    capacity: {
      cpu: String(identity.cpus),
      memory: inKi(totalOf('memory.available')),
      'ephemeral-storage': inKi(totalOf('nodefs.available')),
      ...same,
    },
    allocatable: {
      cpu: `${Math.max(0, identity.cpus * 1000 - reserved('cpu', milliValue))}m`,
      memory: inKi(leftOf('memory', 'memory.available') - hugeBytes),
      'ephemeral-storage': inKi(leftOf('ephemeral-storage', 'nodefs.available')),
      ...same,
    },
  };
}

function inKi(bytes: number): string {
  return `${Math.max(0, Math.floor(bytes / 1024))}Ki`;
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
    ? { type: 'Ready', status: 'True', reason: 'KubeletReady', message: 'Caulk is ready' }
    : { type: 'Ready', status: 'False', reason: 'KubeletNotReady', message: obstacles.join('; ') };
}

/** The parts of the status that are the node's to say, without their times. */
export function nodeStatus(config: Config, seen: Observation, node?: ApiNode): NodeStatus {
  const { capacity, allocatable } = amountsOf(config, seen);
  const served = deviceResourcesOf(node);
  return {
    capacity: { ...capacity, ...devicesOf(served, seen.resources, 'capacity') },
    allocatable: {
      // What an operator has added to the capacity is all allocatable.
      ...node?.status?.capacity,
      ...(!seen.resources && pick(node?.status?.allocatable, served)),
      ...allocatable,
      ...devicesOf(served, seen.resources, 'allocatable'),
    },
    conditions: [
      ...pressureConditions(seen.breaches, config.evictionHard),
      readyCondition(seen.obstacles),
    ],
    addresses: seen.addresses.map((address) => ({ type: 'InternalIP', address })),
    daemonEndpoints: { kubeletEndpoint: { Port: seen.port } },
    nodeInfo: {
      ...seen.identity.nodeInfo,
      ...(seen.runtimeVersion && { containerRuntimeVersion: seen.runtimeVersion }),
    },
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

/** Conditions merge by type and capacity by name, so what others have written stays. */
export function statusPatch(timed: NodeStatus): object {
  const replace = { $patch: 'replace' };
  return {
    ...timed,
    allocatable: { ...timed.allocatable, ...replace },
    addresses: [...timed.addresses, replace],
  };
}
