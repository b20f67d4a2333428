import type { BoundClaim, PersistentVolume, SecretRef } from '@caulk/contracts';
import { apiPath, hasCode, type KubeClient } from '@caulk/kube-api';
import type { Pod } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { despiteAuthorizerLag } from '../authorizer-lag.js';
import type { NodeKeeper } from '../node/keeper.js';
import { matchesNode } from '../pods/fit.js';
import {
  bindingRefusal,
  claimFrom,
  claimNameOf,
  claimRefusal,
  sourceRefusal,
  volumeFrom,
} from './binding.js';
import type { ApiClaim, ApiVolume } from './types.js';

export function claimPath(namespace: string, name: string): string {
  return apiPath`/api/v1/namespaces/${namespace}/persistentvolumeclaims/${name}`;
}

function volumePath(name: string): string {
  return apiPath`/api/v1/persistentvolumes/${name}`;
}

async function fetchObject<T>(
  scope: Scope,
  api: KubeClient,
  path: string,
  what: string,
): Promise<T> {
  try {
    return await despiteAuthorizerLag(scope, (attempt) => api.get<T>(attempt, path));
  } catch (error) {
    const mend = hasCode(error, 404) ? ': create it' : '';
    throw new Error(`failed to fetch ${what} from API server: ${messageOf(error)}${mend}`, {
      cause: error,
    });
  }
}

function refuseFor(refusal: string | undefined): void {
  if (refusal !== undefined) throw new Error(refusal);
}

export async function readClaimOf(
  scope: Scope,
  api: KubeClient,
  node: NodeKeeper,
  pod: Pod,
  volumeName: string,
): Promise<BoundClaim> {
  const { namespace } = pod.metadata;
  const { name, generated } = claimNameOf(pod, volumeName);
  try {
    const claim = await fetchObject<ApiClaim>(scope, api, claimPath(namespace, name), 'PVC');
    refuseFor(claimRefusal(pod, claim, generated));
    const bound = claim.spec.volumeName ?? '';
    const found = await fetchObject<ApiVolume>(scope, api, volumePath(bound), `PV ${bound}`);
    refuseFor(bindingRefusal(claim, found));
    const volume = volumeFrom(found);
    if (!volume) throw new Error(sourceRefusal(found));
    await checkAffinity(scope, node, found);
    return { claim: claimFrom(claim), volume };
  } catch (error) {
    throw new Error(`error processing PVC ${namespace}/${name}: ${messageOf(error)}`, {
      cause: error,
    });
  }
}

async function checkAffinity(scope: Scope, node: NodeKeeper, volume: ApiVolume): Promise<void> {
  const required = volume.spec.nodeAffinity?.required;
  if (!required || (node.current && matchesNode(required, node.current))) return;
  // The scheduler may have seen a label before this node's watch did.
  if (matchesNode(required, await node.fetch(scope))) return;
  throw new Error(
    `MountVolume.NodeAffinity check failed for volume "${volume.metadata.name}" : no matching NodeSelectorTerms: run the pod on a node that the volume's nodeAffinity selects`,
  );
}

export async function readVolume(
  scope: Scope,
  api: KubeClient,
  name: string,
): Promise<PersistentVolume | undefined> {
  try {
    return volumeFrom(await api.get<ApiVolume>(scope, volumePath(name)));
  } catch (error) {
    if (!hasCode(error, 403, 404)) throw error;
    return undefined;
  }
}

export async function readSecret(
  scope: Scope,
  api: KubeClient,
  { namespace, name }: SecretRef,
): Promise<Record<string, string>> {
  const path = apiPath`/api/v1/namespaces/${namespace}/secrets/${name}`;
  const what = `the Secret ${namespace}/${name}`;
  const { data = {} } = await fetchObject<{ data?: Record<string, string> }>(
    scope,
    api,
    path,
    what,
  );
  return Object.fromEntries(
    Object.entries(data).map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]),
  );
}
