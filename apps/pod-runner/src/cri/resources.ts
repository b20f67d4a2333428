import { CPU_PERIOD_US, pageSizeName } from '@caulk/node';
import {
  allContainers,
  type Container,
  milliValue,
  type Pod,
  qosClass,
  wholeValue,
} from '@caulk/pod-spec';
import { LinuxContainerResources } from '@caulk/proto/cri';
import { atLeast, atMost, type NodeFacts } from '../pod/node-facts.js';

export const MIN_SHARES = 2n;
const MAX_SHARES = 262_144n;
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

/** The most that the pod's containers have at any one time: during init, or after it. */
function peakOf(pod: Pod, side: Side, resource: string): bigint {
  let running = 0n;
  let peak = 0n;
  for (const { container, kind } of allContainers(pod)) {
    const withThis = running + amountOf(container, side, resource);
    peak = atLeast(peak, withThis);
    if (kind !== 'init') running = withThis;
  }
  return peak;
}

export function podRequest(pod: Pod, resource: string): bigint {
  return peakOf(pod, 'requests', resource) + amountIn(pod.spec.overhead, resource);
}

/** Undefined unless every container has a limit. */
export function podLimit(pod: Pod, resource: string): bigint | undefined {
  const limited = allContainers(pod).every(
    ({ container }) => amountOf(container, 'limits', resource) > 0n,
  );
  if (!limited) return undefined;
  return peakOf(pod, 'limits', resource) + amountIn(pod.spec.overhead, resource);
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
  for (const { container } of allContainers(pod)) {
    for (const resource of Object.keys(container.resources?.requests ?? {})) {
      const size = pageSizeOf(resource);
      if (size !== undefined) bytes.set(size, podRequest(pod, resource));
    }
  }
  return bytes;
}

export function oomScoreAdj(pod: Pod, container: Container, nodeMemoryBytes: bigint): bigint {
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

export function containerResources(
  node: NodeFacts,
  pod: Pod,
  container: Container,
): LinuxContainerResources {
  const { machine } = node;
  const resources = linuxResources(node, (side, name) => amountOf(container, side, name));
  resources.oomScoreAdj = oomScoreAdj(pod, container, machine.capacity.memoryBytes);
  const limits = new Map(
    Object.entries(container.resources?.limits ?? {}).map(([name, limit]) => [
      pageSizeOf(name),
      wholeValue(limit),
    ]),
  );
  // A size that the container does not ask for is limited to nothing.
  resources.hugepageLimits = [...machine.hugePages.keys()].map((size) => ({
    pageSize: pageSizeName(size),
    limit: limits.get(size) ?? 0n,
  }));
  if (machine.swapAccounting) {
    if (machine.cgroupVersion === 2) resources.unified['memory.swap.max'] = '0';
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
    resources: linuxResources(node, (side, name) => peakOf(pod, side, name)),
    overhead: overhead
      ? linuxResources(node, (_side, name) => amountIn(overhead, name))
      : LinuxContainerResources.create(),
  };
}
