import { apiPath, type ApiObject, hasCode, type KubeClient } from '@caulk/kube-api';
import { retry, type Scope } from '@caulk/scope';
import { DRA_DRIVER, DRA_POOL } from './dra-driver.js';

export * from './dra-driver.js';

export interface ClaimOrder {
  name: string;
  /** `default` if absent. */
  namespace?: string;
  /** By default one, of `DRA_DRIVER`, with the claim's name, for the request `main`. */
  devices?: { request?: string; driver?: string; device?: string }[];
}

interface Claim extends ApiObject {
  status: { allocation?: object; reservedFor?: object[] };
}

/**
 * Does the scheduler's part for a pod that names its node: makes the claim if it is not there,
 * allocates it if it is not, and reserves it for the pod. Resolves to the claim's UID.
 */
export function reserveClaim(
  scope: Scope,
  api: KubeClient,
  { name, namespace = 'default', devices = [{}] }: ClaimOrder,
  pod: { name: string; uid: string },
): Promise<string> {
  const claims = apiPath`/apis/resource.k8s.io/v1/namespaces/${namespace}/resourceclaims`;
  const results = devices.map(({ request = 'main', driver = DRA_DRIVER, device = name }) => ({
    request,
    driver,
    pool: DRA_POOL,
    device,
  }));
  const requests = [...new Set(results.map(({ request }) => request))].map((request) => ({
    name: request,
    exactly: { deviceClassName: 'lab' },
  }));
  // The controller manager, or another pod's reservation, may write in between.
  const onFailure = (error: unknown): void => {
    if (!hasCode(error, 409)) throw error;
  };
  return retry(scope, { firstDelayMs: 10, maxDelayMs: 200, onFailure }, async (attempt) => {
    const claim = await api.get<Claim>(attempt, `${claims}/${name}`).catch((error: unknown) => {
      if (!hasCode(error, 404)) throw error;
      const made = { metadata: { name }, spec: { devices: { requests } } };
      return api.create<Claim>(attempt, claims, made);
    });
    const { allocation = { devices: { results } }, reservedFor = [] } = claim.status;
    const consumer = { resource: 'pods', name: pod.name, uid: pod.uid };
    const status = { allocation, reservedFor: [...reservedFor, consumer] };
    await api.update(attempt, `${claims}/${name}/status`, { ...claim, status });
    return claim.metadata.uid;
  });
}
