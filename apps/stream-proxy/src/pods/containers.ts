import type { PodView } from '@caulk/contracts';
import {
  type Container,
  type ContainerStatus,
  containerStatusesOf,
  type Pod,
  runtimeIdOf,
} from '@caulk/pod-spec';
import { HttpError } from '../http/errors.js';
import type { Call } from '../http/route.js';

export interface RunningContainer {
  view: PodView;
  container: Container;
  containerId: string;
}

/** The container that a call names. An API-style call may leave out a pod's only one. */
export function containerOf({ spec, metadata }: Pod, call: Call): Container | undefined {
  const all = [
    ...spec.containers,
    ...(spec.initContainers ?? []),
    ...(spec.ephemeralContainers ?? []),
  ];
  const name = call.style === 'api' ? call.query.get('container') : call.parameters.container;
  const only = spec.containers.length === 1 ? spec.containers[0] : undefined;
  const container = name ? all.find((each) => each.name === name) : only;
  if (container || call.style === 'kubelet') return container;
  const choices = `choose one of: [${all.map((each) => each.name).join(' ')}]`;
  throw new HttpError(
    400,
    name
      ? `container ${name} is not valid for pod ${metadata.name}, ${choices}`
      : `a container name must be specified for pod ${metadata.name}, ${choices}`,
  );
}

export function statusOfContainer(pod: Pod, name: string): ContainerStatus | undefined {
  return containerStatusesOf(pod).find((each) => each.name === name);
}

export function runningContainer(view: PodView, call: Call): RunningContainer {
  const container = containerOf(view.pod, call);
  const status = container && statusOfContainer(view.pod, container.name);
  const containerId = runtimeIdOf(status?.containerID);
  if (container && containerId && status?.state?.running) return { view, container, containerId };
  throw new HttpError(
    500,
    `container not found ("${container?.name ?? call.parameters.container ?? ''}")`,
  );
}

/** Only on evidence: a status that says nothing about the container does not end its streams. */
export function hasExited(pod: Pod, name: string, containerId: string): boolean {
  const { state, lastState, containerID } = statusOfContainer(pod, name) ?? {};
  const currentId = runtimeIdOf(containerID) ?? containerId;
  const lastId = runtimeIdOf(lastState?.terminated?.containerID);
  return Boolean(state?.terminated) || currentId !== containerId || lastId === containerId;
}
