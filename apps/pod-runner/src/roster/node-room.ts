import { readFileSync, statfsSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { milliValue, type Pod, wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { type NodeRoom, requestsOf } from './admission.js';

const HUGE_PAGES = 'hugepages-';

/** Measured when a pod needs it, since huge pages and disks can be added while the agent runs. */
export function nodeRoom(config: Config, pods: readonly Pod[]): NodeRoom {
  const resources = new Set(pods.flatMap((pod) => [...requestsOf(pod).keys()]));
  const allocatable = [...resources].map((resource) => {
    const reserved = [config.kubeReserved, config.systemReserved].reduce(
      (sum, quantities) => sum + milliValue(quantities[resource]),
      0n,
    );
    return [resource, capacityOf(resource, config.rootDir) * 1000n - reserved] as const;
  });
  return { maxPods: config.maxPods, allocatable: new Map(allocatable) };
}

function capacityOf(resource: string, rootDir: string): bigint {
  if (resource === 'cpu') return BigInt(cpus().length);
  if (resource === 'memory') return BigInt(totalmem());
  if (resource === 'ephemeral-storage') {
    const { blocks, bsize } = statfsSync(rootDir, { bigint: true });
    return blocks * bsize;
  }
  if (!resource.startsWith(HUGE_PAGES)) return 0n;
  const pageBytes = wholeValue(resource.slice(HUGE_PAGES.length));
  const file = `/sys/kernel/mm/hugepages/hugepages-${pageBytes / 1024n}kB/nr_hugepages`;
  try {
    return BigInt(readFileSync(file, 'utf8').trim()) * pageBytes;
  } catch {
    // The kernel has no pages of that size.
    return 0n;
  }
}
