import { hasCode, type KubeClient } from '@caulk/kube-api';
import type { Scope } from '@caulk/scope';
import { untilItWorks } from './contender.js';
import { type BenchPod, manifestOf } from './pods.js';

export const NAMESPACE = '/api/v1/namespaces/default';
export const PODS = `${NAMESPACE}/pods`;
const POLL_MS = 200;

/** A pod that mounts each volume at `/NAME`. The API server adds its token. */
export function podWith(pod: BenchPod, sources: Record<string, object>, spec: object): object {
  const manifest = manifestOf(pod);
  const volumes = Object.entries(sources).map(([name, source]) => ({ name, ...source }));
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const containers = manifest.spec.containers.map((each) => ({ ...each, volumeMounts }));
  return { ...manifest, spec: { containers, volumes, ...spec } };
}

/** The API server keeps a deleted pod until its node says that it has stopped. */
export async function deletePod(scope: Scope, api: KubeClient, name: string): Promise<void> {
  const requireGone = async (attempt: Scope): Promise<void> => {
    try {
      await api.get(attempt, `${PODS}/${name}`);
    } catch (error) {
      if (hasCode(error, 404)) return;
      throw error;
    }
    throw new Error(`pod ${name} is still there`);
  };
  await api.delete(scope, `${PODS}/${name}`, {});
  await untilItWorks(scope, `pod ${name} to go`, requireGone, POLL_MS);
}
