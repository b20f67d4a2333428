import { hasFinished, type Pod, referencesOf } from '@caulk/pod-spec';
import { isWorkload, keyOfObject } from '@caulk/pod-spec/objects';
import type { Scope } from '@caulk/scope';
import type { Config } from '@caulk/service';
import { fail, ok, warn } from '../../doctor/finding.js';
import { validate } from '../../validate/read.js';
import type { Check } from './checks.js';
import { listStatic, nameOf } from './sandboxes.js';

/** What only Caulk runs. By the files, as the agent may be down, and a CronJob may have no pod. */
export async function checkManifestsForKubelet(
  scope: Scope,
  { kubeconfig, staticPodPath, nodeName }: Config,
): Promise<Check[]> {
  if (kubeconfig !== undefined || staticPodPath === undefined) return [];
  const reports = await validate(scope, [staticPodPath], { nodeName, inCluster: false });
  return reports.flatMap(({ file, pods, objects }) => {
    const lost = `the kubelet would not run it, as it reads only plain Pods from files: take it out of ${file} first`;
    return [
      ...objects.filter(isWorkload),
      ...pods.filter(({ spec }) => referencesOf(spec).length > 0),
    ].map((each) => ({ check: keyOfObject(each), ...fail(lost) }));
  });
}

/** What the kubelet would do to Caulk's pods. */
export async function checkWayBack(scope: Scope, config: Config, pods: Pod[]): Promise<Check[]> {
  const detail =
    'it would restart and lose its emptyDirs, as Caulk started it and the kubelet gives it another UID';
  const { unknownToKubelet } = await listStatic(scope, config);
  const probed = pods.filter(
    (pod) =>
      !hasFinished(pod) &&
      pod.spec.containers.some((each) => each.readinessProbe ?? each.startupProbe),
  );
  const blink = `${probed.length} pods have probes. A kubelet before 1.35 reports them unready whenever it starts, until it has probed them`;
  return [
    ...(await checkManifestsForKubelet(scope, config)),
    ...unknownToKubelet.map((each): Check => ({
      check: `pod ${nameOf(each)}`,
      result: 'restart',
      detail,
    })),
    { check: 'pods', ...ok(`${unknownToKubelet.length > 0 ? 'all others' : 'all'} keep running`) },
    ...(probed.length > 0 ? [{ check: 'readiness', ...warn(blink) }] : []),
  ];
}
