import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';
import { podIdentity, runNumber } from './pods.js';

const owner = 'device-manager';

/** The kubelet's DRA checkpoint, in the root directory. It names each pod that holds a claim. */
export const CLAIMS_CHECKPOINT = 'dra_manager_state';

const claimName = z.object({ namespace: z.string(), name: z.string() });
const claimIdentity = claimName.extend({ uid: z.string() });
const deviceName = z.object({ driver: z.string(), pool: z.string(), device: z.string() });

const preparedDevice = deviceName.extend({
  /** The claim's requests that it serves. Empty means all. */
  requests: z.array(z.string()),
  cdiDevices: z.array(z.string()),
});

const health = z.enum(['Healthy', 'Unhealthy', 'Unknown']);
const deviceWithHealth = preparedDevice.extend({ health });

export type ClaimIdentity = z.infer<typeof claimIdentity>;
export type PreparedDevice = z.infer<typeof preparedDevice>;
export type ClaimDeviceHealth = z.infer<typeof health>;

const prepareRequest = z.object({
  run: runNumber,
  pod: podIdentity,
  /** Its sandbox is up, so what the checkpoint has for it counts as prepared. */
  running: z.boolean(),
  claims: z.array(
    z.object({
      /** The ResourceClaim's, in the pod's namespace. */
      name: z.string(),
      /** Made from a template, so the pod must own it. */
      generated: z.boolean(),
      /** Those that use it. */
      containers: z.array(z.string()),
    }),
  ),
});

const prepareReply = z.discriminatedUnion('outcome', [
  z.object({
    outcome: z.literal('prepared'),
    claims: z.array(z.object({ name: z.string(), devices: z.array(preparedDevice) })),
  }),
  z.object({ outcome: z.literal('waiting'), message: z.string() }),
]);

export type PrepareClaimsRequest = z.infer<typeof prepareRequest>;
export type PrepareClaimsReply = z.infer<typeof prepareReply>;

/**
 * Has a run's claims prepared, if the run is in `runs`. The answer comes when all are, at a failure,
 * or after 10 s. An attempt that takes longer goes on, and the next request joins it.
 */
export const prepareClaims = defineRequest({
  owner,
  name: 'prepare-claims',
  request: prepareRequest,
  reply: prepareReply,
});

/**
 * Takes a pod out of its claims, and unprepares those that no other pod holds, unless `runs` has
 * its UID. The work goes on between requests.
 */
export const unprepareClaims = defineRequest({
  owner,
  name: 'unprepare-claims',
  request: z.object({ podUid: z.string() }),
  /** Empty once the pod holds no claim. */
  reply: z.object({ waitingFor: z.array(z.string()) }),
});

/** The DRA drivers that can be called, and the devices of each claim that has any. */
export const claimsSnapshot = defineSnapshot({
  owner,
  name: 'claims',
  state: z.object({
    drivers: z.array(z.string()),
    claims: z.array(claimName.extend({ devices: z.array(deviceWithHealth) })),
  }),
});

export type ClaimsState = ReturnType<typeof claimsSnapshot.state.parse>;

const claimView = claimName.extend({
  /** Absent until the claim has been read and recorded. */
  uid: z.string().optional(),
  /** `found`: the checkpoint has it, and no pod has asked for it since the start. */
  state: z.enum(['waiting', 'found', 'preparing', 'prepared', 'unpreparing']),
  drivers: z.array(z.string()),
  /** The name is empty for a pod that is known only from the checkpoint. */
  pods: z.array(podIdentity),
  devices: z.array(deviceWithHealth),
  /** What it waits for, or the last failure. */
  message: z.string().optional(),
});

export type ClaimView = z.infer<typeof claimView>;

/** Each claim that a pod holds or waits for. */
export const listClaims = defineRequest({
  owner,
  name: 'list-claims',
  request: z.null(),
  reply: z.object({ claims: z.array(claimView) }),
});

const aboutClaim = z.object({ claim: claimIdentity, driver: z.string(), pod: podIdentity });

/** A driver has prepared its part of a claim. `pod` is the one that asked first. */
export const claimPrepared = defineEvent({
  owner,
  name: 'claim-prepared',
  /** The first hundred, each as `POOL/DEVICE`. */
  payload: aboutClaim.extend({ deviceNames: z.array(z.string()) }),
});

/** A driver has unprepared its part of a claim. `pod` is the last one that held it. */
export const claimUnprepared = defineEvent({
  owner,
  name: 'claim-unprepared',
  payload: aboutClaim,
});

/** Only for the devices of claims on this node. */
export const claimDeviceHealthChanged = defineEvent({
  owner,
  name: 'claim-device-health-changed',
  payload: deviceName.extend({ claim: claimIdentity, health }),
});

const resourceClaim = claimIdentity.extend({
  /** The UID of the owner that controls it. */
  controllerUid: z.string().optional(),
  /** The UIDs in `status.reservedFor`. */
  reservedFor: z.array(z.string()),
  /** `status.allocation.devices.results`. Absent while it is not allocated. */
  allocation: z.array(deviceName).optional(),
});

export type ResourceClaim = z.infer<typeof resourceClaim>;

/** Read afresh from the API server. It fails if there is no such claim. */
export const readResourceClaim = defineRequest({
  owner: 'cluster-link',
  name: 'read-resource-claim',
  request: claimName,
  reply: resourceClaim,
});

/** Which of these the API server has on this node, not finished. It fails until it has listed them. */
export const findUnfinishedPods = defineRequest({
  owner: 'cluster-link',
  name: 'find-unfinished-pods',
  request: z.object({ podUids: z.array(z.string()) }),
  reply: z.object({ podUids: z.array(z.string()) }),
});
