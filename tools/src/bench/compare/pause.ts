import type { Scope } from '@caulk/scope';

/** Spreads the samples over a second, so that none keeps in step with an agent's own clock. */
export function pause(scope: Scope, index: number): Promise<void> {
  return scope.sleep(300 + 1_000 * ((index * 0.618) % 1));
}
