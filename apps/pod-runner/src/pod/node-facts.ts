import type { Env } from '@caulk/env';
import {
  type KernelFeatures,
  measureNode,
  nodeAddressReader,
  type NodeSize,
  readCgroupLayout,
  readKernelFeatures,
} from '@caulk/node';
import type { Config } from '@caulk/service';

export interface NodeFacts {
  config: Config;
  machine: NodeSize & KernelFeatures;
  /** Primary first. Empty while the node has none. */
  nodeIPs: readonly string[];
}

export function readNodeFacts(env: Env, config: Config): NodeFacts {
  const features = readKernelFeatures(env, config.hostRoot, readCgroupLayout(env, config.hostRoot));
  const nodeIPs = nodeAddressReader(env, config);
  return {
    config,
    machine: { ...measureNode(env, config), ...features },
    get nodeIPs() {
      return nodeIPs();
    },
  };
}

export function atLeast(floor: bigint, value: bigint): bigint {
  return value < floor ? floor : value;
}

export function atMost(ceiling: bigint, value: bigint): bigint {
  return value > ceiling ? ceiling : value;
}
