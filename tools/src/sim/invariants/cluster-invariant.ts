import type { Cluster } from '../cluster/index.js';
import type { World } from '../world.js';
import type { Checks, Invariant } from './invariant.js';

/** One that says nothing of a node with no cluster. */
export function ofCluster(
  name: string,
  watch: (cluster: Cluster, world: World, fail: (message: string) => void) => Checks,
): Invariant {
  return { name, watch: (world, fail) => (world.cluster ? watch(world.cluster, world, fail) : {}) };
}
