import type { Env } from '@caulk/env';
import { allocatable, measureNode } from '@caulk/node';
import type { Pod } from '@caulk/pod-spec';
import { pageSizeOf } from '../cri/resources.js';
import type { NodeFacts } from '../pod/node-facts.js';
import { type NodeRoom, requestsOf } from './usage.js';

/** The node as it is now, in the resources that these pods ask for. */
export function nodeRoom(
  env: Env,
  { config, machine: size }: NodeFacts,
  pods: readonly Pod[],
): NodeRoom {
  const { maxPods } = config;
  const resources = new Set(pods.flatMap((pod) => [...requestsOf(pod).keys()]));
  if (resources.size === 0) return { maxPods, allocatable: new Map() };
  // Huge pages can be added, and a disk grown, while the agent runs.
  Object.assign(size, measureNode(env, config));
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
