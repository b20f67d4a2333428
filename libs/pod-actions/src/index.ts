export { runHook } from './hook.js';
export { runProbe } from './probe.js';
export type { ActionTarget, Outcome } from './target.js';
