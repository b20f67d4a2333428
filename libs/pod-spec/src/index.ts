export {
  allContainers,
  type AnyContainerKind,
  CRITICAL_PRIORITY,
  DEFAULT_GRACE_SECONDS,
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
  usedVolumes,
} from './pod-facts.js';
export { formatBytes, milliValue, parseQuantity, thresholdValue, wholeValue } from './quantity.js';
export type * from './types.js';
export { apiTime } from './api-time.js';
export { decodePod } from './decode.js';
export { annotatedAppArmor, withDefaults } from './defaults.js';
export { type Diagnostic, formatDiagnostic, formatPath, isError } from './findings.js';
export { nearest } from './nearest.js';
export { printable } from './printable.js';
export { containerStatusesOf, hasFinished, readyCount, runtimeIdOf } from './status-facts.js';
export { parseImageReference } from './image-reference.js';
export {
  emptyManifest,
  type Manifest,
  podFromManifest,
  readManifest,
  readStandaloneManifest,
} from './manifest.js';
export {
  checkReferences,
  CONFIG_ANNOTATION,
  hasKubeletUid,
  podDigest,
  workloadOf,
} from './static-pod.js';
export { checkSupport, fieldSupport } from './support.js';
export { MAX_MANIFEST_BYTES, TOO_LARGE } from './text/limits.js';
export { validatePod } from './validation/index.js';
export { toYaml } from './workloads.js';
export { fileRole, settleClashes, SKIPPED, type SourcePod } from './directory.js';
export { isScheduled, readScheduledPod } from './scheduled-pod.js';
export { expand, probeCommand } from './expansion.js';
export { decodeBytes, readSettingsText } from './text/encoding.js';
export { TextError } from './text/limits.js';
export { parseSettings } from './text/settings.js';
export { type FeatureGates, POD_GATES, withGates } from './feature-gates.js';
export { digestOf } from './digest.js';
export { readDraft } from './read-pod.js';
export { referencesOf } from './references.js';
export { type ServiceAddress, serviceVariablesFor } from './service-variables.js';
export { meets, type Requirement, selects } from './selectors.js';
