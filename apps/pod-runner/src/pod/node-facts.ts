import { type NodeSize } from '@caulk/node';
import type { Config } from '@caulk/service';

/** What the translation needs to know of the machine. */
export interface Machine extends NodeSize {
  cgroupVersion: 1 | 2;
  controllers: ReadonlySet<string>;
  swapAccounting: boolean;
  appArmor: boolean;
  seLinux: boolean;
  thermalThrottlePaths: readonly string[];
}

export interface NodeFacts {
  config: Config;
  machine: Machine;
  nodeIPs: readonly string[];
}

export function atLeast(floor: bigint, value: bigint): bigint {
  return value < floor ? floor : value;
}

export function atMost(ceiling: bigint, value: bigint): bigint {
  return value > ceiling ? ceiling : value;
}
