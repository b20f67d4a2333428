import { isDeepStrictEqual } from 'node:util';
import {
  claimsSnapshot,
  type ClaimsState,
  pinsSnapshot,
  type Resource,
  resourcesSnapshot,
} from '@caulk/contracts';
import { isPinning } from '@caulk/node';
import type { Service } from '@caulk/service';
import type { DeviceHealth } from './container-status.js';

/** Follows the node's devices and claims. `onChange` also fires when device-manager comes back. */
export function followDevices(
  { scope, bus, config }: Service,
  onChange: () => void,
): DeviceHealth & { counts: () => Record<string, number> } {
  let last: Resource[] | undefined;
  let unhealthy = new Map<string, Set<string>>();
  let claims: ClaimsState = { drivers: [], claims: [] };
  bus.follow(scope, resourcesSnapshot, ({ resources }) => {
    // A refused allocation must not wake the pod that asked for it.
    if (isDeepStrictEqual(resources, last)) return;
    last = resources;
    unhealthy = new Map(
      resources.map(({ name, unhealthyInUse }) => [name, new Set(unhealthyInUse)]),
    );
    onChange();
  });
  if (config.kubeconfig !== undefined) {
    bus.follow(scope, claimsSnapshot, (state) => {
      if (isDeepStrictEqual(state, claims)) return;
      claims = state;
      onChange();
    });
  }
  if (isPinning(config)) bus.follow(scope, pinsSnapshot, onChange);
  bus.onReturn(scope, resourcesSnapshot.owner, onChange);
  return {
    counts: () =>
      Object.fromEntries((last ?? []).map(({ name, allocatable }) => [name, allocatable])),
    ofDevice(resource, id) {
      const ids = unhealthy.get(resource);
      if (!ids) return 'Unknown';
      return ids.has(id) ? 'Unhealthy' : 'Healthy';
    },
    ofClaim: (namespace, name) =>
      claims.claims.find((each) => each.namespace === namespace && each.name === name)?.devices ??
      [],
  };
}
