export { chooseNodeIPs, nodeAddressReader, parseDefaultRoutes } from './address.js';
export {
  type CgroupLimits,
  cgroupSettings,
  CPU_PERIOD_US,
  pageSizeName,
  sliceProperties,
} from './cgroup-limits.js';
export { type CgroupFigure, type DiskIoFigure, readCgroup } from './cgroup-usage.js';
export { applyCgroup, removeCgroup } from './cgroupfs.js';
export { type CgroupLayout, readCgroupLayout } from './cgroups.js';
export { findDeletedFiles } from './deleted-files.js';
export {
  type EvictionSignals,
  readDiskSignals,
  readMemorySignal,
  readPidSignal,
  readWorkingSet,
} from './eviction-signals.js';
export { ARCHITECTURE, type NodeInfo, readMaxInotifyWatches, readNodeInfo } from './info.js';
export { type KernelFeatures, readKernelFeatures } from './kernel-features.js';
export { MOUNT_TABLE, type MountEntry } from './mount-table.js';
export { deviceOf, mount, mountAt, mountsWithin, readMounts, unmountWithin } from './mounts.js';
export { type NetworkFigure, readNetworkUsage } from './network-usage.js';
export {
  checkPinning,
  isPinning,
  MAX_NUMA_NODES,
  needsTopology,
  reservedCpuCount,
} from './pinning.js';
export { nodePrograms } from './programs.js';
export { sortedBy } from './ranking.js';
export { checkNodeRequirements, differingTunables, enforcedReservations } from './requirements.js';
export { allocatable, measureNode, type NodeAmounts, type NodeSize, unreserved } from './size.js';
export { type Cpu, type NumaNode, readTopology, type Topology } from './topology.js';
export {
  type Filesystem,
  parseMachineUsage,
  readBlockDevices,
  readFilesystem,
  readMachineUsage,
  readSwapBytes,
  readUsedSwapBytes,
} from './usage.js';
