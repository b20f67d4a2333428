export { type Binding, bindingOf } from './binding.js';
export {
  checkDirectory,
  POD_INDEX_LABEL,
  POD_NAME_LABEL,
  serviceSelects,
  settleObjects,
  type SourceObject,
  targetPortOf,
} from './directory.js';
export {
  allClaims,
  claimsOf,
  isWorkload,
  keyOfObject,
  NODE_PORTS,
  ofKind,
  ordinalsOf,
  templateDigest,
  templateOf,
  uidOfObject,
} from './facts.js';
export { parseSchedule, type Schedule } from './schedule.js';
export type { LabelSelector } from '../selectors.js';
export type * from './types.js';
