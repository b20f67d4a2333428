export { bootTimeOf, clockStepMs, retimed } from './boot-time.js';
export type * from './disk.js';
export type * from './env.js';
export { hasCode, ignoring } from './errors.js';
export { isWithin, onHost, resolveWithin } from './paths.js';
