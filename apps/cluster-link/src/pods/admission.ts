import { checkPodFit, type PodFit, runtimeHandlerOf } from '@caulk/contracts';
import { apiPath, hasCode } from '@caulk/kube-api';
import {
  allContainers,
  containerStatusesOf,
  deviceLimits,
  isExtendedResource,
  type Pod,
  runtimeIdOf,
  wholeValue,
} from '@caulk/pod-spec';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import { deviceResourcesOf } from '../node/status.js';
import type { BoundPods } from './bound-pods.js';
import { refusalOf } from './fit.js';

/** Answers what pod-runner must know of the cluster before it starts a pod. */
export function answerAdmission(context: Context, pods: BoundPods, keeper: NodeKeeper): void {
  const { api, bus, scope } = context;

  bus.handle(scope, checkPodFit, async ({ podUid }, call) => {
    const { pod } = pods.withUid(podUid);
    const asksForMore = allContainers(pod).some(
      ({ container }) => Object.keys(deviceLimits(container)).length > 0,
    );
    let node = keeper.current;
    // The scheduler may have seen a label or a resource before this node's watch did.
    if (!node || asksForMore || refusalOf(pod, node)) node = await keeper.fetch(call);
    const served = new Set([
      ...deviceResourcesOf(node),
      ...(asksForMore ? await keeper.deviceResources() : []),
    ]);
    const pluginless = Object.entries(node.status?.capacity ?? {})
      .filter(([name]) => isExtendedResource(name) && !served.has(name))
      .map(([name, amount]) => [name, Number(wholeValue(amount))] as const);
    return {
      refusal: refusalOf(pod, node),
      pluginlessResources: Object.fromEntries(pluginless),
      startTime: pod.status?.startTime,
      startedContainers: containerStatusesOf(pod).flatMap(({ containerID, started, ready }) =>
        started ? { id: runtimeIdOf(containerID) ?? '', ready } : [],
      ),
      resourcesInForce: resourcesInForce(pod),
    };
  });

  bus.handle(scope, runtimeHandlerOf, async ({ runtimeClassName }, call) => {
    const path = apiPath`/apis/node.k8s.io/v1/runtimeclasses/${runtimeClassName}`;
    try {
      return { handler: (await api.get<{ handler: string }>(call, path)).handler };
    } catch (error) {
      if (!hasCode(error, 404)) throw error;
      return {};
    }
  });
}

/** A settled pod has what its spec says. A kubelet's status has rounded figures, so it is not used then. */
function resourcesInForce(pod: Pod): PodFit['resourcesInForce'] {
  const { generation } = pod.metadata;
  const { conditions = [], observedGeneration = generation } = pod.status ?? {};
  const isResizing = conditions.some(({ type }) => type.startsWith('PodResize'));
  if (!isResizing && observedGeneration === generation) return undefined;
  return Object.fromEntries(
    containerStatusesOf(pod).flatMap(({ name, resources }) =>
      resources ? [[name, resources]] : [],
    ),
  );
}
