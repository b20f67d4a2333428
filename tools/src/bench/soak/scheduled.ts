import { hasCode } from '@caulk/kube-api';
import type { Scope } from '@caulk/scope';
import type { ControlPlane } from '../../lab/cluster/index.js';
import { untilItWorks } from '../driver/contender.js';
import { type BenchPod, manifestOf, type PodPlan } from '../driver/pods.js';
import type { Trial } from '../driver/rig.js';

const NAMESPACE = '/api/v1/namespaces/default';
const POLL_MS = 200;

/** With its token, which the API server adds, it has a watch, a mount and a directory to give back. */
function withVolumes(pod: BenchPod): object {
  const manifest = manifestOf(pod);
  const volumes = [
    { name: 'settings', configMap: { name: pod.name } },
    { name: 'scratch', emptyDir: {} },
  ];
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const containers = manifest.spec.containers.map((each) => ({ ...each, volumeMounts }));
  return { ...manifest, spec: { containers, volumes } };
}

/** The API server keeps a deleted pod until its node says that it has stopped. */
async function requireGone(scope: Scope, { api }: ControlPlane, name: string): Promise<void> {
  try {
    await api.get(scope, `${NAMESPACE}/pods/${name}`);
  } catch (error) {
    if (hasCode(error, 404)) return;
    throw error;
  }
  throw new Error(`pod ${name} is still there`);
}

/** The whole life of a pod that the scheduler places, and of a ConfigMap that only it uses. */
export async function liveAndBeDeleted(
  { scope, beacon }: Trial,
  plane: ControlPlane,
  plan: PodPlan,
): Promise<void> {
  const { api } = plane;
  const { name } = plan;
  await api.create(scope, `${NAMESPACE}/configmaps`, { metadata: { name }, data: { name } });
  const create = (pod: BenchPod): Promise<void> =>
    api.create(scope, `${NAMESPACE}/pods`, withVolumes(pod));
  await beacon.run(plan, create);
  await api.delete(scope, `${NAMESPACE}/pods/${name}`, {});
  await untilItWorks(scope, `pod ${name} to go`, (each) => requireGone(each, plane, name), POLL_MS);
  await api.delete(scope, `${NAMESPACE}/configmaps/${name}`, {});
}
