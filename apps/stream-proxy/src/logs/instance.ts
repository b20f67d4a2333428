import { type Pod, runtimeIdOf } from '@caulk/pod-spec';
import { HttpError } from '../http/errors.js';
import { statusOfContainer } from '../pods/containers.js';

/** The ID of the container instance whose log is asked for. */
export function instanceToRead(pod: Pod, name: string, previous: boolean): string {
  const { state, lastState, containerID } = statusOfContainer(pod, name) ?? {};
  const which = `container "${name}" in pod "${pod.metadata.name}"`;
  const last = runtimeIdOf(lastState?.terminated?.containerID);
  if (previous) {
    if (last) return last;
    throw new HttpError(400, `previous terminated ${which} not found`);
  }
  const current = state?.running
    ? containerID
    : (state?.terminated?.containerID ?? (state?.terminated && containerID));
  const id = runtimeIdOf(current) ?? last;
  if (id) return id;
  if (state?.terminated) throw new HttpError(400, `${which} is terminated`);
  throw new HttpError(
    400,
    `${which} is waiting to start: ${state?.waiting?.reason ?? 'ContainerCreating'}`,
  );
}
