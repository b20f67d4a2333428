import type { PinRequest } from '@caulk/contracts';
import { isPinning } from '@caulk/node';
import {
  type Container,
  hasPodResources,
  milliValue,
  type Pod,
  qosClass,
  wholeValue,
} from '@caulk/pod-spec';
import type { Config } from '@caulk/service';

/** Undefined for a container that runs in the shared pool, with memory from anywhere. */
export function pinRequestOf(
  config: Config,
  pod: Pod,
  container: Container,
): PinRequest | undefined {
  if (!isPinning(config) || hasPodResources(pod) || qosClass(pod) !== 'Guaranteed')
    return undefined;
  const { requests = {} } = container.resources ?? {};
  const milliCpu = config.cpuManagerPolicy === 'static' ? Number(milliValue(requests.cpu)) : 0;
  const cpus = milliCpu % 1000 === 0 ? milliCpu / 1000 : 0;
  const memory = Object.entries(config.memoryManagerPolicy === 'Static' ? requests : {})
    .filter(([name]) => /^(memory$|hugepages-)/.test(name))
    .map(([name, amount]) => [name, Number(wholeValue(amount))] as const);
  return cpus + memory.length > 0 ? { cpus, memory: Object.fromEntries(memory) } : undefined;
}

/** A quota would only throttle a container that has its CPUs to itself. */
export function hasNoQuota(config: Config, pod: Pod, container: Container): boolean {
  return (
    config.cpuCfsQuota &&
    config.featureGates.DisableCPUQuotaWithExclusiveCPUs !== false &&
    !!pinRequestOf(config, pod, container)?.cpus
  );
}
