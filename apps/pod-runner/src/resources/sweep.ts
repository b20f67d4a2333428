import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { isManaged } from './directory.js';
import type { PodResources } from './index.js';

/** Releases what a crash has left of Caulk's pods. `isNeeded` is asked just before each. */
export async function sweep(
  scope: Scope,
  service: Service,
  resources: PodResources,
  isNeeded: (uid: string) => boolean,
): Promise<void> {
  const failures: unknown[] = [];
  for (const uid of new Set((await resources.holders()).map((holder) => holder.uid))) {
    if (isNeeded(uid) || !(await isManaged(service, uid))) continue;
    await resources
      .release(scope, uid, 'nothing', () => isNeeded(uid))
      .catch((error: unknown) => {
        scope.throwIfAborted();
        failures.push(error);
      });
  }
  if (failures.length > 0) throw new AggregateError(failures, 'some pods could not be removed');
}
