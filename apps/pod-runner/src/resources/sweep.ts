import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { PodPaths } from '../pod/paths.js';
import { isManaged, markAsManaged } from './directory.js';
import type { PodResources } from './index.js';
import { hasManagedVolumes } from './volumes/places.js';

/** Releases what a crash has left of Caulk's pods. `isNeeded` is asked just before each. */
export async function sweep(
  scope: Scope,
  service: Service,
  resources: PodResources,
  isNeeded: (uid: string) => boolean,
): Promise<void> {
  const failures: unknown[] = [];
  for (const uid of new Set((await resources.holders()).map((holder) => holder.uid))) {
    try {
      if (isNeeded(uid) || !(await takeOver(service, uid))) continue;
      await resources.release(scope, uid, 'nothing', () => isNeeded(uid));
    } catch (error) {
      scope.throwIfAborted();
      failures.push(error);
    }
  }
  if (failures.length > 0) throw new AggregateError(failures, 'some pods could not be removed');
}

/**
 * Whether a pod that is gone is Caulk's to remove. A kubelet's becomes so if it has volumes, which
 * would stay attached for good, and there is an API server to say that it is gone.
 */
async function takeOver(service: Service, uid: string): Promise<boolean> {
  const { env, config } = service;
  if (await isManaged(service, uid)) return true;
  if (config.kubeconfig === undefined) return false;
  if (!(await hasManagedVolumes(env.disk, new PodPaths(config, uid)))) return false;
  await markAsManaged(service, uid);
  return true;
}
