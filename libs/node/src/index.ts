export { chooseNodeIPs, nodeAddressReader, parseDefaultRoutes } from './address.js';
export { type CgroupLayout, readCgroupLayout } from './cgroups.js';
export { type KernelFeatures, readKernelFeatures } from './kernel-features.js';
export { MOUNT_TABLE, parseMountInfo } from './mount-table.js';
export { checkNodeRequirements, differingTunables, enforcedReservations } from './requirements.js';
export { allocatable, measureNode, type NodeAmounts, type NodeSize, unreserved } from './size.js';
