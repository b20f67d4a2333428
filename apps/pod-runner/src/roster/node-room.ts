import { existsSync, readdirSync, readFileSync, statfsSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { milliValue, type Pod, thresholdValue, wholeValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { type NodeRoom, requestsOf } from './admission.js';

const HUGE_PAGES = 'hugepages-';
const HUGE_PAGES_DIR = '/sys/kernel/mm/hugepages';

/** Measured when a pod needs it, since huge pages and disks can be added while the agent runs. */
export function nodeRoom(config: Config, pods: readonly Pod[]): NodeRoom {
  const resources = new Set(pods.flatMap((pod) => [...requestsOf(pod).keys()]));
  const allocatable = [...resources].map((resource) => {
    const reserved = [config.kubeReserved, config.systemReserved].reduce(
      (sum, quantities) => sum + milliValue(quantities[resource]),
      0n,
    );
    const capacity = capacityOf(resource, config.rootDir);
    return [
      resource,
      (capacity - keptFree(resource, capacity, config)) * 1000n - reserved,
    ] as const;
  });
  return { maxPods: config.maxPods, allocatable: new Map(allocatable) };
}

/** As in the Node's `allocatable`, so that admission and the scheduler agree. */
function keptFree(resource: string, capacity: bigint, { evictionHard }: Config): bigint {
  if (resource === 'ephemeral-storage') {
    return thresholdValue(evictionHard['nodefs.available'], capacity);
  }
  if (resource !== 'memory') return 0n;
  const sizes = existsSync(HUGE_PAGES_DIR) ? readdirSync(HUGE_PAGES_DIR) : [];
  return sizes.reduce(
    (sum, name) => sum + hugeBytes(BigInt(parseInt(name.slice(HUGE_PAGES.length))) * 1024n),
    thresholdValue(evictionHard['memory.available'], capacity),
  );
}

function capacityOf(resource: string, rootDir: string): bigint {
  if (resource === 'cpu') return BigInt(cpus().length);
  if (resource === 'memory') return BigInt(totalmem());
  if (resource === 'ephemeral-storage') {
    const { blocks, bsize } = statfsSync(rootDir, { bigint: true });
    return blocks * bsize;
  }
  if (!resource.startsWith(HUGE_PAGES)) return 0n;
  return hugeBytes(wholeValue(resource.slice(HUGE_PAGES.length)));
}

function hugeBytes(pageBytes: bigint): bigint {
  const file = `${HUGE_PAGES_DIR}/hugepages-${pageBytes / 1024n}kB/nr_hugepages`;
  try {
    return BigInt(readFileSync(file, 'utf8').trim()) * pageBytes;
  } catch {
    // The kernel has no pages of that size.
    return 0n;
  }
}
