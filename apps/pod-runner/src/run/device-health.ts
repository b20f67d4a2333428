import { isDeepStrictEqual } from 'node:util';
import { resourcesSnapshot } from '@caulk/contracts';
import type { Service } from '@caulk/service';
import type { DeviceHealth } from './container-status.js';

/** Follows the node's devices. `onChange` also fires when device-manager comes back. */
export function followDevices({ scope, bus }: Service, onChange: () => void): DeviceHealth {
  let last: unknown;
  let unhealthy = new Map<string, Set<string>>();
  bus.follow(scope, resourcesSnapshot, ({ resources }) => {
    // A refused allocation must not wake the pod that asked for it.
    if (isDeepStrictEqual(resources, last)) return;
    last = resources;
    unhealthy = new Map(
      resources.map(({ name, unhealthyInUse }) => [name, new Set(unhealthyInUse)]),
    );
    onChange();
  });
  bus.onReturn(scope, resourcesSnapshot.owner, onChange);
  return (resource, id) => {
    const ids = unhealthy.get(resource);
    if (!ids) return 'Unknown';
    return ids.has(id) ? 'Unhealthy' : 'Healthy';
  };
}
