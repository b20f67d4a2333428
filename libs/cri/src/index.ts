export { LABEL, ownLabels, runOf } from './labels.js';
export {
  isNotFound,
  isUnreachable,
  Runtime,
  RuntimeError,
  type RuntimeOptions,
  unlessGone,
} from './runtime.js';
