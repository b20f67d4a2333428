export {
  allContainers,
  type ContainerKind,
  CRITICAL_PRIORITY,
  deviceLimits,
  fullName,
  isExtendedResource,
  type PodContainer,
  priorityOf,
  type QosClass,
  qosClass,
} from './pod-facts.js';
export { milliValue, parseQuantity, type Quantity, wholeValue } from './quantity.js';
export type * from './types.js';
