import type { ResizeStep, VolumeClaim } from '@caulk/contracts';
import { type KubeClient } from '@caulk/kube-api';
import { apiTime } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { claimPath } from './read.js';
import type { ApiClaim } from './types.js';

const RESIZE_CONDITIONS = new Set([
  'Resizing',
  'FileSystemResizePending',
  'ControllerResizeError',
  'NodeResizeError',
]);

/** The patch of a claim's status that ends an expansion. Other writers' conditions stay. */
function outcomePatch(
  { status }: ApiClaim,
  resize: Exclude<ResizeStep, { step: 'begun' }>,
  now: number,
): object {
  const conditions = status?.conditions ?? [];
  if (resize.step === 'finished') {
    const done = conditions.filter(({ type }) => RESIZE_CONDITIONS.has(type));
    return {
      capacity: { storage: resize.capacity },
      ...(status?.allocatedResourceStatuses && { allocatedResourceStatuses: { storage: null } }),
      ...(done.length > 0 && { conditions: done.map(({ type }) => ({ type, $patch: 'delete' })) }),
    };
  }
  const type = 'NodeResizeError';
  const since = conditions.find((condition) => condition.type === type)?.lastTransitionTime;
  const message = `failed to expand pvc with ${resize.message}`;
  return {
    conditions: [{ type, status: 'True', message, lastTransitionTime: since ?? apiTime(now) }],
    ...(resize.infeasible && { allocatedResourceStatuses: { storage: 'NodeResizeInfeasible' } }),
  };
}

export async function writeResize(
  scope: Scope,
  api: KubeClient,
  { namespace, name, uid, resourceVersion }: VolumeClaim,
  resize: ResizeStep,
): Promise<void> {
  const path = claimPath(namespace, name);
  if (resize.step === 'begun') {
    const status = { allocatedResourceStatuses: { storage: 'NodeResizeInProgress' } };
    await api.patch(scope, `${path}/status`, { metadata: { uid, resourceVersion }, status });
    return;
  }
  const status = outcomePatch(await api.get<ApiClaim>(scope, path), resize, scope.clock.now());
  await api.patch(scope, `${path}/status`, { metadata: { uid }, status });
}
