export { LABEL, ownLabels, runOf } from './labels.js';
export { isNotFound, isUnreachable, Runtime, RuntimeError, unlessGone } from './runtime.js';
export {
  askCgroupDriver,
  askSandboxImage,
  dropsHostPorts,
  NO_HOST_PORTS,
} from './runtime-facts.js';
