import { CPU_PERIOD_US, pageSizeName } from '@caulk/node';
import {
  allContainers,
  type Container,
  milliValue,
  peakOf,
  type Pod,
  qosClass,
  wholeValue,
} from '@caulk/pod-spec';
import { LinuxContainerResources } from '@caulk/proto/cri';
import { isCritical } from '../pod/identity.js';
import { atLeast, atMost, type NodeFacts } from '../pod/node-facts.js';
import { hasNoQuota } from './pinning.js';

export const MIN_SHARES = 2n;
const MAX_SHARES = 262_144n;
const NO_QUOTA = -1n;
const MIN_QUOTA_US = 1000n;
const GUARANTEED_OOM_SCORE = -997n;
const BEST_EFFORT_OOM_SCORE = 1000n;
const HUGE_PAGES = 'hugepages-';

type Side = 'requests' | 'limits';

export function cpuShares(milliCpu: bigint): bigint {
  return atMost(MAX_SHARES, atLeast(MIN_SHARES, (milliCpu * 1024n) / 1000n));
}

/** Zero means no limit. */
export function cpuQuota(milliCpu: bigint): bigint {
  return milliCpu === 0n ? 0n : atLeast(MIN_QUOTA_US, (milliCpu * CPU_PERIOD_US) / 1000n);
}

/** Millicores for `cpu`, and whole units for the rest. */
function amountIn(list: Record<string, string> | undefined, resource: string): bigint {
  return (resource === 'cpu' ? milliValue : wholeValue)(list?.[resource]);
}

export function amountOf(container: Container, side: Side, resource: string): bigint {
  return amountIn(container.resources?.[side], resource);
}

/** What `spec.resources` says, if it names the resource. */
function podLevelAmount({ spec }: Pod, side: Side, resource: string): bigint | undefined {
  const list = spec.resources?.[side];
  return list?.[resource] === undefined ? undefined : amountIn(list, resource);
}

function totalOf(pod: Pod, side: Side, resource: string): bigint {
  return (
    podLevelAmount(pod, side, resource) ??
    peakOf(pod, (container) => amountOf(container, side, resource))
  );
}

export function podRequest(pod: Pod, resource: string): bigint {
  return totalOf(pod, 'requests', resource) + amountIn(pod.spec.overhead, resource);
}

/** Undefined unless the pod, or every container, has a limit. */
export function podLimit(pod: Pod, resource: string): bigint | undefined {
  const limited =
    podLevelAmount(pod, 'limits', resource) ??
    allContainers(pod).every(({ container }) => amountOf(container, 'limits', resource) > 0n);
  if (!limited) return undefined;
  return totalOf(pod, 'limits', resource) + amountIn(pod.spec.overhead, resource);
}

/** A container with no limit of its own has the pod's. Zero means none. */
export function limitOf(pod: Pod, container: Container, resource: string): bigint {
  return amountOf(container, 'limits', resource) || (podLevelAmount(pod, 'limits', resource) ?? 0n);
}

/** The names of all resources that the pod or its containers ask for. */
export function requestedResources(pod: Pod): Set<string> {
  const parts = [pod.spec, ...allContainers(pod).map(({ container }) => container)];
  return new Set(parts.flatMap(({ resources }) => Object.keys(resources?.requests ?? {})));
}

/** The page size in a name such as `hugepages-2Mi`, or undefined for any other resource. */
export function pageSizeOf(resource: string): bigint | undefined {
  return resource.startsWith(HUGE_PAGES)
    ? wholeValue(resource.slice(HUGE_PAGES.length))
    : undefined;
}

/** The bytes of huge pages that the pod asks for, by page size. */
export function podHugePages(pod: Pod): Map<bigint, bigint> {
  const bytes = new Map<bigint, bigint>();
  for (const resource of requestedResources(pod)) {
    const size = pageSizeOf(resource);
    if (size !== undefined) bytes.set(size, podRequest(pod, resource));
  }
  return bytes;
}

function oomScoreAdj(pod: Pod, container: Container, nodeMemoryBytes: bigint): bigint {
  const qos = qosClass(pod);
  if (qos === 'Guaranteed' || pod.spec.priorityClassName === 'system-node-critical') {
    return GUARANTEED_OOM_SCORE;
  }
  if (qos === 'BestEffort') return BEST_EFFORT_OOM_SCORE;
  const requestOf = (each: Container): bigint => amountOf(each, 'requests', 'memory');
  let request = requestOf(container);
  if (container.restartPolicy === 'Always') {
    // A sidecar is killed no sooner than the first of the containers that need it.
    request = atLeast(request, pod.spec.containers.map(requestOf).reduce(atMost));
  }
  // What the pod asks for beyond its containers is shared among them.
  const unclaimed = totalOf(pod, 'requests', 'memory') - peakOf(pod, requestOf);
  request += unclaimed / BigInt(allContainers(pod).length);
  return atMost(999n, atLeast(3n, 1000n - (1000n * request) / nodeMemoryBytes));
}

function linuxResources(
  { config, machine }: NodeFacts,
  amount: (side: Side, resource: string) => bigint,
): LinuxContainerResources {
  const killsWhole = machine.cgroupVersion === 2 && !config.singleProcessOomKill;
  return LinuxContainerResources.fromPartial({
    cpuShares: cpuShares(amount('requests', 'cpu')),
    memoryLimitInBytes: amount('limits', 'memory'),
    ...(config.cpuCfsQuota && {
      cpuPeriod: CPU_PERIOD_US,
      cpuQuota: cpuQuota(amount('limits', 'cpu')),
    }),
    unified: killsWhole ? { 'memory.oom.group': '1' } : {},
  });
}

/** Its share of the node's swap is its share of the node's memory. */
export function swapBytesOf(
  { config, machine }: NodeFacts,
  pod: Pod,
  container: Container,
): bigint {
  const request = amountOf(container, 'requests', 'memory');
  const swaps =
    config.swapBehavior === 'LimitedSwap' &&
    machine.cgroupVersion === 2 &&
    qosClass(pod) === 'Burstable' &&
    !isCritical(pod) &&
    request !== amountOf(container, 'limits', 'memory');
  return swaps ? (request * machine.swapBytes) / machine.capacity.memoryBytes : 0n;
}

export function containerResources(
  node: NodeFacts,
  pod: Pod,
  container: Container,
): LinuxContainerResources {
  const { machine } = node;
  const resources = linuxResources(node, (side, name) =>
    side === 'requests' && container.resources?.requests?.[name] !== undefined
      ? amountOf(container, side, name)
      : limitOf(pod, container, name),
  );
  if (hasNoQuota(node.config, pod, container)) resources.cpuQuota = NO_QUOTA;
  resources.oomScoreAdj = oomScoreAdj(pod, container, machine.capacity.memoryBytes);
  const limits = new Map(
    Object.entries({ ...pod.spec.resources?.limits, ...container.resources?.limits }).map(
      ([name, limit]) => [pageSizeOf(name), wholeValue(limit)],
    ),
  );
  // A size that the container does not ask for is limited to nothing.
  resources.hugepageLimits = [...machine.hugePages.keys()].map((size) => ({
    pageSize: pageSizeName(size),
    limit: limits.get(size) ?? 0n,
  }));
  if (machine.swapAccounting) {
    if (machine.cgroupVersion === 2)
      resources.unified['memory.swap.max'] = String(swapBytesOf(node, pod, container));
    else resources.memorySwapLimitInBytes = resources.memoryLimitInBytes;
  }
  return resources;
}

/** A runtime that starts a virtual machine sizes it by these. */
export function sandboxResources(
  node: NodeFacts,
  pod: Pod,
): Record<'resources' | 'overhead', LinuxContainerResources> {
  const { overhead } = pod.spec;
  return {
    resources: linuxResources(node, (side, name) => totalOf(pod, side, name)),
    overhead: overhead
      ? linuxResources(node, (_side, name) => amountIn(overhead, name))
      : LinuxContainerResources.create(),
  };
}
