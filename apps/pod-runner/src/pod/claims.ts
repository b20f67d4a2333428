import type { PreparedDevice } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';

/**
 * The ResourceClaim behind one of the pod's `resourceClaims`. For a template it is null if no claim
 * is needed, and undefined until the controller has said.
 */
export function claimNameOf({ spec, status }: Pod, name: string): string | null | undefined {
  const direct = spec.resourceClaims?.find((each) => each.name === name)?.resourceClaimName;
  if (direct) return direct;
  const generated = status?.resourceClaimStatuses?.find((each) => each.name === name);
  return generated && (generated.resourceClaimName ?? null);
}

/** Those of a claim's devices that an entry of a container's `resources.claims` selects. */
export function selectedBy<Device extends PreparedDevice>(
  { request }: { request?: string },
  devices: readonly Device[],
): Device[] {
  return devices.filter(
    ({ requests }) => !request || requests.length === 0 || requests.includes(request),
  );
}
