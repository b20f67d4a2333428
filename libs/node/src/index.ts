export { chooseNodeIPs, nodeAddressReader, parseDefaultRoutes } from './address.js';
export { checkNodeRequirements, differingTunables, enforcedReservations } from './requirements.js';
export { allocatable, measureNode, type NodeAmounts, type NodeSize, unreserved } from './size.js';
