import type { Runtime } from '@caulk/cri';
import { type HostService, LinuxPodHost } from './linux-pod-host.js';
import type { PodHost } from './pod-host.js';

export type * from './pod-host.js';

/** It touches neither the machine nor the runtime until a pod needs it to. */
export function createPodHost(service: HostService, runtime: Runtime): PodHost {
  return new LinuxPodHost(service, runtime);
}
