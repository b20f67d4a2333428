import { resolve } from 'node:path';
import type { ClaimDeviceHealth, ClaimView } from '@caulk/contracts';
import { apiTime, type ContainerStatus, fullName, restartsAfter } from '@caulk/pod-spec';
import { claimNameOf, selectedBy } from '../pod/claims.js';
import type { Member } from './members.js';
import { isFinished } from './phase.js';
import type { Wait } from './plan.js';
import type { Instance, RunRecord } from './record.js';
import { amountsOf } from './resize-plan.js';
import { hasSucceeded, restartDelayMs, willRestart } from './restarts.js';

type State = NonNullable<ContainerStatus['state']>;

export interface DeviceHealth {
  ofDevice(resource: string, id: string): ClaimDeviceHealth;
  ofClaim(namespace: string, name: string): ClaimView['devices'];
}

/** What a status is made from, besides the record. */
export interface Circumstances {
  podWait: Pick<Wait, 'reason' | 'message'> | undefined;
  waits: ReadonlyMap<string, Pick<Wait, 'reason' | 'message'>>;
  /** The container whose postStart hook has yet to end. */
  hooking: string | undefined;
  /** Why the resize that was admitted is not in force. */
  resizeFailure?: string | undefined;
  nodeIPs: readonly string[];
  longestBackoffMs: number;
  deviceHealth: DeviceHealth;
}

export function isReady({ kind, slot }: Member): boolean {
  return kind === 'init' ? hasSucceeded(kind, slot.current) : slot.ready;
}

export function containerStatus(
  record: RunRecord,
  member: Member,
  circumstances: Circumstances,
): ContainerStatus {
  const { container, slot } = member;
  const { current, previous } = slot;
  const waiting = waitingOf(record, member, circumstances);
  const last = waiting && current?.state === 'exited' ? current : previous;
  const { resources: { requests, limits } = {}, volumeMounts } = container;
  const health = isFinished(record.phase) ? [] : healthOf(record, member, circumstances);
  return {
    name: container.name,
    state: waiting ? { waiting } : stateOf(current),
    lastState: last?.state === 'exited' ? stateOf(last) : {},
    ready: isReady(member),
    restartCount: current?.attempt ?? 0,
    image: current?.image ?? container.image ?? '',
    imageID: current?.imageRef ?? '',
    ...(current && { containerID: containerIdOf(current) }),
    ...((current ?? requests ?? limits) && { resources: slot.actuated ?? amountsOf(container) }),
    ...(requests && { allocatedResources: requests }),
    ...(current?.stopSignal && { stopSignal: current.stopSignal }),
    ...(current?.user && { user: { linux: current.user } }),
    started: slot.started,
    ...(volumeMounts && {
      volumeMounts: volumeMounts.map(({ name, mountPath, readOnly, recursiveReadOnly }) => ({
        name,
        mountPath,
        ...(readOnly && {
          readOnly,
          recursiveReadOnly:
            recursiveReadOnly === 'Enabled' ||
            current?.recursiveMounts?.includes(resolve('/', mountPath))
              ? 'Enabled'
              : 'Disabled',
        }),
      })),
    }),
    ...(health.length > 0 && { allocatedResourcesStatus: health }),
  };
}

function healthOf(
  { pod }: RunRecord,
  { container, slot }: Member,
  { deviceHealth }: Circumstances,
): NonNullable<ContainerStatus['allocatedResourcesStatus']> {
  const ofPlugins = slot.devices.map(({ resource, ids }) => ({
    name: resource,
    resources: ids.map((id) => ({ resourceID: id, health: deviceHealth.ofDevice(resource, id) })),
  }));
  const ofClaims = (container.resources?.claims ?? []).flatMap((entry) => {
    const all = deviceHealth.ofClaim(pod.metadata.namespace, claimNameOf(pod, entry.name) ?? '');
    // The API server refuses a status that has one ID twice. Devices that share it show the worst.
    const byId = new Map<string, ClaimDeviceHealth>();
    for (const { driver, pool, device, cdiDevices, health } of selectedBy(entry, all)) {
      const id = cdiDevices[0] ?? `${driver}/${pool}/${device}`;
      if (health === 'Unhealthy' || (byId.get(id) ?? 'Healthy') === 'Healthy') byId.set(id, health);
    }
    const name = `claim:${entry.name}${entry.request ? `/${entry.request}` : ''}`;
    const resources = [...byId].map(([resourceID, health]) => ({ resourceID, health }));
    return resources.length > 0 ? { name, resources } : [];
  });
  return [...ofPlugins, ...ofClaims];
}

function waitingOf(
  { pod, phase }: RunRecord,
  { kind, slot }: Member,
  { waits, hooking, longestBackoffMs }: Circumstances,
): State['waiting'] {
  const { name, current } = slot;
  const creating = {
    reason:
      pod.spec.initContainers && kind !== 'ephemeral' ? 'PodInitializing' : 'ContainerCreating',
  };
  if (current && current.state !== 'exited') return hooking === name ? creating : undefined;
  if (phase.is !== 'running') return current ? undefined : creating;
  const wait = waits.get(name);
  if (current && !willRestart(pod, kind, slot)) return undefined;
  if (wait) return { reason: wait.reason, message: wait.message };
  if (!current) return creating;
  const delayMs = restartDelayMs(kind, slot, longestBackoffMs);
  // The API server takes an exit for final by its code alone, and would refuse all that follows.
  if (delayMs === 0) return restartsAfter(pod, name, current.exitCode) ? undefined : creating;
  return {
    reason: 'CrashLoopBackOff',
    message: `back-off ${goDuration(delayMs)} restarting failed container=${name} pod=${fullName(pod)}(${pod.metadata.uid})`,
  };
}

function stateOf(instance: Instance | undefined): State {
  if (instance?.state === 'running') return { running: { startedAt: apiTime(instance.startedAt) } };
  if (instance?.state !== 'exited') return { waiting: { reason: 'ContainerStatusUnknown' } };
  const { exitCode, reason, message, startedAt, finishedAt } = instance;
  return {
    terminated: {
      exitCode,
      ...(reason && { reason }),
      ...(message && { message }),
      startedAt: apiTime(startedAt),
      finishedAt: apiTime(finishedAt),
      containerID: containerIdOf(instance),
    },
  };
}

function containerIdOf({ runtime, id }: Instance): string {
  return `${runtime}://${id}`;
}

function goDuration(ms: number): string {
  const seconds = ms / 1000;
  return seconds < 60 ? `${seconds}s` : `${Math.floor(seconds / 60)}m${seconds % 60}s`;
}
