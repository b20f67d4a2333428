import { allocatable, measureNode } from '@caulk/node';
import type { Pod } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';
import { pageSizeOf } from '../cri/resources.js';
import { type NodeRoom, requestsOf } from './usage.js';

/** The node as it is now, in the resources that these pods ask for. */
export function nodeRoom({ env, config }: Service, pods: readonly Pod[]): NodeRoom {
  const { maxPods } = config;
  const resources = new Set(pods.flatMap((pod) => [...requestsOf(pod).keys()]));
  if (resources.size === 0) return { maxPods, allocatable: new Map() };
  const size = measureNode(env, config);
  const { milliCpu, memoryBytes, storageBytes } = allocatable(config, size);
  const amounts = new Map([
    ['cpu', milliCpu],
    ['memory', memoryBytes * 1000n],
    ['ephemeral-storage', storageBytes * 1000n],
  ]);
  for (const resource of resources) {
    const pageBytes = pageSizeOf(resource);
    if (pageBytes === undefined) continue;
    amounts.set(resource, (size.hugePages.get(pageBytes) ?? 0n) * 1000n);
  }
  return { maxPods, allocatable: amounts };
}
