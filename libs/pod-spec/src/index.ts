export {
  allContainers,
  type AnyContainerKind,
  type ContainerKind,
  CRITICAL_PRIORITY,
  deviceLimits,
  everyContainer,
  fullName,
  hasPodResources,
  isExtendedResource,
  peakAmong,
  peakOf,
  type PodContainer,
  priorityOf,
  type QosClass,
  qosClass,
  restartPolicyOf,
  restartsAfter,
} from './pod-facts.js';
export {
  formatBytes,
  milliValue,
  parseQuantity,
  type Quantity,
  thresholdValue,
  wholeValue,
} from './quantity.js';
export type * from './types.js';
export { decodePod } from './decode.js';
export { withDefaults } from './defaults.js';
export { type Diagnostic, type Finding, formatDiagnostic, isError } from './findings.js';
export { nearest } from './nearest.js';
export { printable } from './printable.js';
export { containerStatusesOf, hasFinished, readyCount, runtimeIdOf } from './status-facts.js';
export { type ImageReference, parseImageReference } from './image-reference.js';
export { type Manifest, podFromManifest, readManifest } from './manifest.js';
export {
  checkStatic,
  CONFIG_ANNOTATION,
  hasKubeletUid,
  type Origin,
  podDigest,
} from './static-pod.js';
export { checkSupport, type FieldSupport, fieldSupport } from './support.js';
export { MAX_MANIFEST_BYTES, TOO_LARGE } from './text/limits.js';
export { validatePod } from './validation/index.js';
export { toYaml } from './workloads.js';
export { fileRole, settleClashes, SKIPPED, type SourcePod } from './directory.js';
export { isScheduled, readScheduledPod } from './scheduled-pod.js';
export { expand, probeCommand } from './expansion.js';
export { decodeBytes, readSettingsText } from './text/encoding.js';
export { TextError } from './text/limits.js';
export { type FeatureGates, POD_GATES, withGates } from './feature-gates.js';
