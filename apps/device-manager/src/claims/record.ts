import type { ClaimIdentity, PreparedDevice, ResourceClaim } from '@caulk/contracts';

/** What one driver does for a claim. */
export interface Part {
  /** `found` is from the checkpoint, which cannot say whether a reboot has undone it since. */
  state: 'new' | 'found' | 'prepared' | 'unprepared';
  /** Undefined until the driver has named them. */
  devices: PreparedDevice[] | undefined;
  /** The prepare that is under way. It never rejects. */
  call?: Promise<void> | undefined;
  /** Of the last call, if it failed. */
  failure?: string | undefined;
}

/** A claim for which a driver may hold something. It ends only when each has unprepared it. */
export interface ClaimRecord {
  claim: ClaimIdentity;
  /** Names by UID. A name is empty for a pod that only the checkpoint knows. */
  pods: Map<string, string>;
  /** By driver. */
  parts: Map<string, Part>;
  /** The devices that the scheduler chose, once the claim has been read. */
  allocation?: string;
  /** Its last pod has ended. No other joins it. */
  unpreparing?: boolean;
}

/** By `keyOf`. */
export type Records = Map<string, ClaimRecord>;

export function keyOf({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}

export function devicesOf({ parts }: ClaimRecord): PreparedDevice[] {
  return [...parts.values()].flatMap(({ devices = [] }) => devices);
}

export function driversOf({ allocation = [] }: ResourceClaim): string[] {
  return [...new Set(allocation.map(({ driver }) => driver))].sort();
}

export function allocationOf({ allocation = [] }: ResourceClaim): string {
  const names = allocation.map(({ driver, pool, device }) => `${driver}/${pool}/${device}`);
  return names.sort().join();
}

export function newRecord(read: ResourceClaim): ClaimRecord {
  const { namespace, name, uid } = read;
  return {
    claim: { namespace, name, uid },
    pods: new Map(),
    parts: new Map(driversOf(read).map((driver) => [driver, { state: 'new', devices: undefined }])),
  };
}

/** Why a pod may not use a claim now, if so. `record` is the one that has the claim's name. */
export function whyNotUsable(
  pod: { uid: string; name: string },
  generated: boolean,
  read: ResourceClaim,
  record: ClaimRecord | undefined,
): string | undefined {
  const { name, uid } = read;
  if (generated && read.controllerUid !== pod.uid) {
    return `ResourceClaim ${name} was not created for pod ${pod.name} (pod is not owner)`;
  }
  if (!read.allocation) return `ResourceClaim ${name} is not allocated`;
  if (!read.reservedFor.includes(pod.uid)) {
    return `pod ${pod.name} (${pod.uid}) is not allowed to use ResourceClaim ${name} (${uid}): it is not in status.reservedFor`;
  }
  if (!record) return undefined;
  if (record.claim.uid !== uid) {
    return `old ResourceClaim with same name ${name} and different UID ${record.claim.uid} still exists, and must be unprepared first`;
  }
  if (record.unpreparing) return `ResourceClaim ${name} is being unprepared after its last pod`;
  const isSame =
    [...record.parts.keys()].sort().join() === driversOf(read).join() &&
    (record.allocation ?? allocationOf(read)) === allocationOf(read);
  return isSame
    ? undefined
    : `ResourceClaim ${name} has been allocated anew, and its old devices must be unprepared first`;
}
