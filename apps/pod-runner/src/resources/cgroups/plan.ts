import { unreserved } from '@caulk/node';
import { type Pod, qosClass } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import {
  CPU_PERIOD_US,
  cpuQuota,
  cpuShares,
  MIN_SHARES,
  pageSizeName,
  podHugePages,
  podLimit,
  podRequest,
} from '../../cri/resources.js';
import type { NodeFacts } from '../../pod/node-facts.js';
import { segment } from '../../pod/paths.js';

export type CgroupDriver = Config['cgroupDriver'];

/** From the top down, such as `['kubepods', 'burstable']`. */
export type CgroupName = readonly string[];

/** What is absent is left as it is. */
export interface CgroupLimits {
  cpuShares?: bigint | undefined;
  cpuQuotaUs?: bigint | undefined;
  memoryBytes?: bigint | undefined;
  pids?: bigint | undefined;
  /** Bytes by page size. */
  hugePages?: ReadonlyMap<bigint, bigint>;
}

export interface Cgroup {
  name: CgroupName;
  limits: CgroupLimits;
}

export interface CgroupSetting {
  controller: string;
  file: string;
  value: string;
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
  const milliCpuLimit = config.cpuCfsQuota ? podLimit(pod, 'cpu') : undefined;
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

/** Maps v1's 2 to 262,144 onto v2's 1 to 10,000. */
export function cpuWeight(shares: bigint): bigint {
  return 1n + ((shares - 2n) * 9999n) / 262_142n;
}

/** In the order in which they must be written. */
export function cgroupSettings(version: 1 | 2, limits: CgroupLimits): CgroupSetting[] {
  const { cpuShares: shares, cpuQuotaUs: quota, memoryBytes, pids, hugePages = [] } = limits;
  const values: [string, bigint | string | undefined][] =
    version === 1
      ? [
          ['cpu.shares', shares],
          ['cpu.cfs_period_us', quota && CPU_PERIOD_US],
          ['cpu.cfs_quota_us', quota],
          ['memory.limit_in_bytes', memoryBytes],
        ]
      : [
          ['cpu.weight', shares && cpuWeight(shares)],
          ['cpu.max', quota && `${quota} ${CPU_PERIOD_US}`],
          ['memory.max', memoryBytes],
        ];
  values.push(['pids.max', pids]);
  for (const [size, bytes] of hugePages) {
    values.push([
      `hugetlb.${pageSizeName(size)}.${version === 1 ? 'limit_in_bytes' : 'max'}`,
      bytes,
    ]);
  }
  return values
    .filter(([, value]) => value !== undefined)
    .map(([file, value]) => ({ controller: file.split('.')[0] ?? '', file, value: String(value) }));
}

/** systemd must know the limits too, or it undoes them at its next reload. */
export function sliceProperties(
  version: 1 | 2,
  limits: CgroupLimits,
): Map<string, bigint | boolean> {
  const { cpuShares: shares, cpuQuotaUs: quota, memoryBytes, pids } = limits;
  const properties = new Map<string, bigint | boolean>([
    ['CPUAccounting', true],
    ['MemoryAccounting', true],
    ['TasksAccounting', true],
  ]);
  if (shares && version === 1) properties.set('CPUShares', shares);
  if (shares && version === 2) properties.set('CPUWeight', cpuWeight(shares));
  if (quota) {
    // systemd stores whole percents. Rounded down, the pod would get less than its containers.
    const perSecondUs = (quota * 1_000_000n) / CPU_PERIOD_US;
    properties.set('CPUQuotaPerSecUSec', ((perSecondUs + 9999n) / 10_000n) * 10_000n);
  }
  if (memoryBytes) properties.set(version === 1 ? 'MemoryLimit' : 'MemoryMax', memoryBytes);
  if (pids) properties.set('TasksMax', pids);
  return properties;
}
