import { resolve } from 'node:path';
import {
  ContainerState,
  type ContainerStatus,
  type PodSandbox,
  PodSandboxState,
  type PodSandboxStatus,
} from '@caulk/proto/cri';
import { ANNOTATION } from '../cri/labels.js';
import { fromCriSignal } from '../cri/signals.js';
import type { Instance } from './record.js';
import type { SandboxView } from './view.js';

export const STATES: Partial<Record<ContainerState, Instance['state']>> = {
  [ContainerState.CONTAINER_RUNNING]: 'running',
  [ContainerState.CONTAINER_EXITED]: 'exited',
};

export function describeSandbox(
  sandbox: PodSandbox | PodSandboxStatus,
  ips: string[],
): SandboxView {
  return {
    id: sandbox.id,
    ready: sandbox.state === PodSandboxState.SANDBOX_READY,
    runtimeHandler: sandbox.runtimeHandler,
    attempt: sandbox.metadata?.attempt ?? 0,
    createdAt: Number(sandbox.createdAt / 1_000_000n),
    ips,
  };
}

export function addressesOf(status: PodSandboxStatus | undefined): string[] {
  const { ip = '', additionalIps = [] } = status?.network ?? {};
  return [ip, ...additionalIps.map((each) => each.ip)].filter(Boolean);
}

/** Undefined for a container that has never had a process. */
export function describeContainer(
  status: ContainerStatus,
  { runtime, sandboxId }: Pick<Instance, 'runtime' | 'sandboxId'>,
): Instance | undefined {
  if (status.state === ContainerState.CONTAINER_CREATED) return undefined;
  // The agent went down in the middle of the start, which is no failure of the container's.
  if (status.startedAt === 0n && status.message.includes('context canceled')) return undefined;
  return {
    id: status.id,
    runtime,
    sandboxId,
    attempt: status.metadata?.attempt ?? 0,
    state: STATES[status.state] ?? 'unknown',
    startedAt: Number(status.startedAt / 1_000_000n),
    finishedAt: Number(status.finishedAt / 1_000_000n),
    exitCode: status.exitCode,
    reason: status.reason,
    message: '',
    image: status.image?.image ?? '',
    imageRef: status.imageRef,
    stopSignal: fromCriSignal(status.stopSignal),
    hash: status.annotations[ANNOTATION.hash],
    ...securityOf(status),
  };
}

/** containerd tells these since 2.0. */
function securityOf({ user, mounts }: ContainerStatus): Pick<Instance, 'user' | 'recursiveMounts'> {
  const { uid, gid, supplementalGroups = [] } = user?.linux ?? {};
  const recursiveMounts = mounts
    .filter(({ recursiveReadOnly }) => recursiveReadOnly)
    .map(({ containerPath }) => resolve(containerPath));
  return {
    ...(user?.linux && {
      user: {
        uid: Number(uid),
        gid: Number(gid),
        supplementalGroups: supplementalGroups.map(Number),
      },
    }),
    ...(recursiveMounts.length > 0 && { recursiveMounts }),
  };
}
