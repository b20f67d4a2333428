import { LABEL } from '@caulk/cri';
import { ContainerState, ListContainersRequest } from '@caulk/proto/cri';
import { BUSYBOX_IMAGE } from '@caulk/tools/lab';
import { expect, vi } from 'vitest';
import type { Stack } from './stack.js';

export const PATIENT = { timeout: 60_000, interval: 200 };

/** As PID 1, sleep ignores SIGTERM, so it lasts for all of its grace period. */
export function podOf(name: string, container: object = {}, spec: object = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: {
      terminationGracePeriodSeconds: 1,
      containers: [
        { name: 'main', image: BUSYBOX_IMAGE, command: ['sleep', '3600'], ...container },
      ],
      ...spec,
    },
  };
}

/** The runtime's own word on what is running. */
export async function runningContainers({ runtime }: Stack) {
  const filter = { state: { state: ContainerState.CONTAINER_RUNNING } };
  const request = ListContainersRequest.fromPartial({ filter });
  const { containers } = await runtime.call('listContainers', request);
  return containers.map(({ id, labels, annotations }) => ({
    id,
    pod: labels[LABEL.podName],
    devices: annotations.devices?.split(',') ?? [],
  }));
}

export async function containersOf(stack: Stack, name: string): Promise<string[]> {
  const running = await runningContainers(stack);
  return running.filter(({ pod }) => pod === stack.podName(name)).map(({ id }) => id);
}

/** Saves the manifest, and resolves to the ID of its container once that runs. */
export async function runPod(stack: Stack, pod: ReturnType<typeof podOf>): Promise<string> {
  stack.writeManifest(pod.metadata.name, pod);
  return vi.waitFor(async () => {
    const ids = await containersOf(stack, pod.metadata.name);
    expect(ids, `the containers of ${pod.metadata.name}`).toHaveLength(1);
    return ids[0];
  }, PATIENT);
}

export async function removePod(stack: Stack, name: string): Promise<void> {
  stack.removeManifest(name);
  await vi.waitFor(async () => expect(await containersOf(stack, name)).toEqual([]), PATIENT);
}

export async function pidOfContainer({ runtime }: Stack, containerId: string): Promise<number> {
  const { info } = await runtime.call('containerStatus', { containerId, verbose: true });
  return JSON.parse(info.info).pid;
}
