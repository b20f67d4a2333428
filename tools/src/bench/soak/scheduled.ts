import type { ControlPlane } from '../../lab/cluster/index.js';
import type { BenchPod, PodPlan } from '../driver/pods.js';
import type { Trial } from '../driver/rig.js';
import { deletePod, NAMESPACE, PODS, podWith } from '../driver/scheduled.js';
import type { Storage } from './storage.js';

/** The whole life of a pod that the scheduler places, and of the objects that only it uses. */
export async function liveAndBeDeleted(
  { scope, beacon }: Trial,
  { api }: ControlPlane,
  storage: Storage,
  plan: PodPlan & { attached: boolean },
): Promise<void> {
  const { name } = plan;
  await api.create(scope, `${NAMESPACE}/configmaps`, { metadata: { name }, data: { name } });
  await storage.allocate(name);
  const volumes = {
    settings: { configMap: { name } },
    scratch: { emptyDir: {} },
    ...(await storage.provide(name, plan.attached)),
  };
  const resourceClaims = [{ name: 'main', resourceClaimName: name }];
  const create = (pod: BenchPod): Promise<void> =>
    api.create(scope, PODS, podWith(pod, volumes, { resourceClaims }));
  await beacon.run({ ...plan, background: 'touch /csi/written /local/written;' }, create);
  await deletePod(scope, api, name);
  await api.delete(scope, `${NAMESPACE}/configmaps/${name}`, {});
  await storage.takeBack(name, plan.attached);
}
