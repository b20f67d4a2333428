export { removeTemporaryFiles, writeFileAtomically } from './atomic-write.js';
export { takeLock } from './lock.js';
export { serialWriter } from './serial-writer.js';
export {
  CorruptStateError,
  NewerStateError,
  setAside,
  StateFile,
  type StateFormat,
} from './state-file.js';
