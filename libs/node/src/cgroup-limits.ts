export const CPU_PERIOD_US = 100_000n;

/** What is absent is left as it is. */
export interface CgroupLimits {
  cpuShares?: bigint | undefined;
  cpuQuotaUs?: bigint | undefined;
  memoryBytes?: bigint | undefined;
  pids?: bigint | undefined;
  /** Bytes by page size. */
  hugePages?: ReadonlyMap<bigint, bigint>;
}

export interface CgroupSetting {
  controller: string;
  file: string;
  value: string;
}

/** As the kernel's hugetlb files spell it: `2MB`. */
export function pageSizeName(bytes: bigint): string {
  if (bytes >= 1n << 30n) return `${bytes >> 30n}GB`;
  return bytes >= 1n << 20n ? `${bytes >> 20n}MB` : `${bytes >> 10n}KB`;
}

/** Maps v1's 2 to 262,144 onto v2's 1 to 10,000. */
function cpuWeight(shares: bigint): bigint {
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
