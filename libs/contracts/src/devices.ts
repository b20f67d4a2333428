import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';
import { containerKind, heldDevices, pinRequest, podIdentity, runNumber } from './pods.js';

const owner = 'device-manager';

const allocateRequest = z.object({
  run: runNumber,
  pod: podIdentity,
  /** In start order, with each one's limits of extended resources. */
  containers: z.array(
    z.object({
      name: z.string(),
      kind: containerKind,
      limits: z.record(z.string(), z.int().nonnegative()),
      pin: pinRequest.optional(),
    }),
  ),
  /** The containers that are about to start, and so may get another device for one that is lost. */
  starting: z.array(z.string()).optional(),
  /** Milliseconds since boot. `starting` no longer holds once this or a later request is answered. */
  askedAt: z.number().optional(),
});

/** What a container gets with its devices: the plugins' responses, merged. */
const containerDevices = z.object({
  name: z.string(),
  devices: z.array(heldDevices),
  envs: z.array(z.object({ name: z.string(), value: z.string() })),
  mounts: z.array(
    z.object({ containerPath: z.string(), hostPath: z.string(), readOnly: z.boolean() }),
  ),
  deviceNodes: z.array(
    z.object({ containerPath: z.string(), hostPath: z.string(), permissions: z.string() }),
  ),
  annotations: z.record(z.string(), z.string()),
  cdiDevices: z.array(z.string()),
});

/** Nothing is held for the run. It may ask again when the `resources` snapshot changes. */
const waiting = z.object({
  outcome: z.literal('waiting'),
  reason: z.string(),
  message: z.string(),
});

const allocateReply = z.discriminatedUnion('outcome', [
  z.object({ outcome: z.literal('allocated'), containers: z.array(containerDevices) }),
  waiting,
  /** A plugin's call failed, or the run has finished. Nothing is held for the run. */
  z.object({ outcome: z.literal('failed'), message: z.string() }),
]);

export type AllocateRequest = z.infer<typeof allocateRequest>;
export type AllocateReply = z.infer<typeof allocateReply>;
export type ContainerDevices = z.infer<typeof containerDevices>;

/** All of a pod's devices, or none. A repeat for the same run gets the same answer. */
export const allocate = defineRequest({
  owner,
  name: 'allocate',
  request: allocateRequest,
  reply: allocateReply,
});

/**
 * Sent before each creation of a container that has devices. It waits until their plugins have
 * reported, and calls PreStartContainer on those that ask for it.
 */
export const preStart = defineRequest({
  owner,
  name: 'pre-start',
  request: z.object({ run: runNumber, container: z.string() }),
  reply: z.discriminatedUnion('outcome', [z.object({ outcome: z.literal('ready') }), waiting]),
});

const resource = z.object({
  name: z.string(),
  capacity: z.int(),
  /** Healthy devices, in use or not. */
  allocatable: z.int(),
  /** Healthy devices that nobody holds. */
  free: z.int(),
  /** The devices that a pod holds and that are not healthy. */
  unhealthyInUse: z.array(z.string()),
});

export type Resource = z.infer<typeof resource>;

/** Counts only, so it stays small however many devices there are. */
export const resourcesSnapshot = defineSnapshot({
  owner,
  name: 'resources',
  state: z.object({ resources: z.array(resource) }),
});

/** Where containers run, in the kernel's notation for lists. Empty means anywhere. */
export const pinsSnapshot = defineSnapshot({
  owner,
  name: 'pins',
  state: z.object({
    /** For every container that has no CPUs of its own. */
    sharedCpus: z.string(),
    pins: z.array(
      z.object({
        podUid: z.string(),
        container: z.string(),
        cpus: z.string(),
        memoryNodes: z.string(),
      }),
    ),
  }),
});

export type Pins = ReturnType<typeof pinsSnapshot.state.parse>;

const holder = z.object({
  uid: z.string(),
  /** Run, name and namespace are absent for a pod that another agent left running. */
  run: runNumber.optional(),
  name: z.string().optional(),
  namespace: z.string().optional(),
  containers: z.array(z.string()),
});

const deviceView = z.object({
  resource: z.string(),
  id: z.string(),
  /** `Missing`: a pod holds it, and no plugin lists it. */
  health: z.enum(['Healthy', 'Unhealthy', 'Missing']),
  numaNodes: z.array(z.number()),
  holder: holder.optional(),
});

export type DeviceView = z.infer<typeof deviceView>;

/** Every device, or those of one resource. The reply may be large, so nothing follows it. */
export const listDevices = defineRequest({
  owner,
  name: 'list-devices',
  request: z.object({ resource: z.string().optional() }),
  reply: z.object({ devices: z.array(deviceView) }),
});

/** A resource's capacity, or the number of its healthy devices, has changed. */
export const resourceChanged = defineEvent({
  owner,
  name: 'resource-changed',
  payload: z.object({ resource: z.string(), capacity: z.int(), allocatable: z.int() }),
});

/** No plugin has served the resource for the whole grace period, and it is forgotten. */
export const resourceExpired = defineEvent({
  owner,
  name: 'resource-expired',
  payload: z.object({ resource: z.string() }),
});

const holdingEvent = z.object({
  /** Absent, and the pod's name empty, for a pod that another agent left running. */
  run: runNumber.optional(),
  pod: podIdentity,
  /** `ids` holds the first hundred. */
  devices: z.array(heldDevices.extend({ count: z.int() })),
});

export type HoldingEvent = z.infer<typeof holdingEvent>;

export const devicesAllocated = defineEvent({
  owner,
  name: 'devices-allocated',
  payload: holdingEvent,
});

export const devicesReleased = defineEvent({
  owner,
  name: 'devices-released',
  payload: holdingEvent,
});
