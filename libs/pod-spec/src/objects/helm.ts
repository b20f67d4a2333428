import { isRecord } from '../fields/shape.js';

export const HOOK_ANNOTATION = 'helm.sh/hook';

/** Whether it is one of Helm's hooks for a test, a rollback or a deletion, and no part of an install. */
export function isIdleHook({ metadata }: Record<string, unknown>): boolean {
  const annotations = isRecord(metadata) ? metadata.annotations : undefined;
  const hooks = isRecord(annotations) ? annotations[HOOK_ANNOTATION] : undefined;
  return typeof hooks === 'string' && !/install|upgrade/.test(hooks);
}
