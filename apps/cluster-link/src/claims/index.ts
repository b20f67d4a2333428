import { findUnfinishedPods, readResourceClaim, type ResourceClaim } from '@caulk/contracts';
import { apiPath, type ObjectMeta } from '@caulk/kube-api';
import { hasFinished } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { despiteAuthorizerLag } from '../authorizer-lag.js';
import type { Context } from '../context.js';
import type { BoundPods } from '../pods/bound-pods.js';
import { cleanUpSlices } from './slices.js';

interface ApiClaim {
  metadata: ObjectMeta & { ownerReferences?: { uid: string; controller?: boolean }[] };
  status?: {
    reservedFor?: { uid: string }[];
    allocation?: { devices?: { results?: { driver: string; pool: string; device: string }[] } };
  };
}

/** All that DRA needs of the API server. */
export function serveClaims(context: Context, pods: BoundPods): void {
  const { bus, scope } = context;
  bus.handle(scope, readResourceClaim, ({ namespace, name }, call) =>
    readClaim(call, context, namespace, name),
  );
  bus.handle(scope, findUnfinishedPods, ({ podUids }) => {
    if (!pods.listed) throw new Error("the API server has not yet listed the node's pods");
    const unfinished = [...pods.names()].flatMap((name) => {
      const pod = pods.named(name)?.pod;
      return pod && !hasFinished(pod) ? pod.metadata.uid : [];
    });
    return { podUids: podUids.filter((uid) => unfinished.includes(uid)) };
  });
  cleanUpSlices(context);
}

async function readClaim(
  scope: Scope,
  { api }: Context,
  namespace: string,
  name: string,
): Promise<ResourceClaim> {
  const path = apiPath`/apis/resource.k8s.io/v1/namespaces/${namespace}/resourceclaims/${name}`;
  const { metadata, status = {} } = await despiteAuthorizerLag(scope, (attempt) =>
    api.get<ApiClaim>(attempt, path),
  ).catch((cause: unknown) => {
    throw new Error(`fetch ResourceClaim ${name}: ${messageOf(cause)}`, { cause });
  });
  const results = status.allocation && (status.allocation.devices?.results ?? []);
  return {
    namespace,
    name,
    uid: metadata.uid,
    controllerUid: metadata.ownerReferences?.find(({ controller }) => controller)?.uid,
    reservedFor: (status.reservedFor ?? []).map(({ uid }) => uid),
    allocation: results?.map(({ driver, pool, device }) => ({ driver, pool, device })),
  };
}
