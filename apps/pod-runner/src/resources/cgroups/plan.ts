import { type CgroupLimits, unreserved } from '@caulk/node';
import { allContainers, type Pod, qosClass } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { hasNoQuota } from '../../cri/pinning.js';
import {
  cpuQuota,
  cpuShares,
  MIN_SHARES,
  podHugePages,
  podLimit,
  podRequest,
} from '../../cri/resources.js';
import type { NodeFacts } from '../../pod/node-facts.js';
import { segment } from '../../pod/paths.js';

export type CgroupDriver = Config['cgroupDriver'];

export const DRIVERS = ['cgroupfs', 'systemd'] as const;

/** From the top down, such as `['kubepods', 'burstable']`. */
export type CgroupName = readonly string[];

export interface Cgroup {
  name: CgroupName;
  limits: CgroupLimits;
}

export function kubepods({ cgroupRoot }: Config): string[] {
  const parts = cgroupRoot.split('/').filter(Boolean);
  const slice = /^(.+)\.slice$/.exec(parts.at(-1) ?? '')?.[1];
  return [...(slice?.split('-') ?? parts), 'kubepods'];
}

export function podCgroupName(config: Config, pod: Pod): string[] {
  const qos = qosClass(pod);
  const level = qos === 'Guaranteed' ? [] : [qos.toLowerCase()];
  return [...kubepods(config), ...level, segment(`pod${pod.metadata.uid}`)];
}

/** systemd reads a dash as a step down the tree. */
export function sliceOf(name: CgroupName): string {
  return `${name.map((part) => part.replaceAll('-', '_')).join('-')}.slice`;
}

export function cgroupPath(driver: CgroupDriver, name: CgroupName): string {
  const parts = driver === 'systemd' ? name.map((_, at) => sliceOf(name.slice(0, at + 1))) : name;
  return `/${parts.join('/')}`;
}

export function podCgroup({ config, machine }: NodeFacts, pod: Pod): Cgroup {
  const isPinned = allContainers(pod).some(({ container }) => hasNoQuota(config, pod, container));
  const milliCpuLimit = config.cpuCfsQuota && !isPinned ? podLimit(pod, 'cpu') : undefined;
  const asked = podHugePages(pod);
  return {
    name: podCgroupName(config, pod),
    limits: {
      cpuShares: qosClass(pod) === 'BestEffort' ? MIN_SHARES : cpuShares(podRequest(pod, 'cpu')),
      cpuQuotaUs: milliCpuLimit === undefined ? undefined : cpuQuota(milliCpuLimit),
      memoryBytes: podLimit(pod, 'memory'),
      pids: config.podPidsLimit > 0 ? BigInt(config.podPidsLimit) : undefined,
      hugePages: new Map(
        [...machine.hugePages.keys()].map((size) => [size, asked.get(size) ?? 0n]),
      ),
    },
  };
}

/** The cgroups above the pods'. The burstable one weighs as much as the pods in it ask for. */
export function sharedCgroups(node: NodeFacts, burstableMilliCpu: bigint): Cgroup[] {
  const top = kubepods(node.config);
  const { milliCpu, memoryBytes, pids } = node.config.enforceNodeAllocatable.includes('pods')
    ? unreserved(node.config, node.machine)
    : node.machine.capacity;
  if (memoryBytes === 0n || pids === 0n) {
    throw new Error('kubeReserved and systemReserved leave no memory or PIDs for pods: lower them');
  }
  return [
    { name: top, limits: { cpuShares: cpuShares(milliCpu), memoryBytes, pids } },
    { name: [...top, 'burstable'], limits: { cpuShares: cpuShares(burstableMilliCpu) } },
    { name: [...top, 'besteffort'], limits: { cpuShares: MIN_SHARES } },
  ];
}
