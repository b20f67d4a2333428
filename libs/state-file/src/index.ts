export { replaceIfChanged } from './replace-if-changed.js';
export {
  CorruptStateError,
  NewerStateError,
  setAside,
  StateFile,
  type StateFormat,
} from './state-file.js';
export { removeTemporaryFiles } from './temporary-files.js';
export { fnv1a } from './fnv.js';
