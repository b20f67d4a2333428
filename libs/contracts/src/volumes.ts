import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';
import { podIdentity, runNumber } from './pods.js';
import { persistentVolume, volumeClaim } from './storage.js';

const owner = 'volume-manager';

const podVolume = z.object({
  /** Its name in the pod. */
  name: z.string(),
  readOnly: z.boolean(),
  /** Absent for a volume that is written into the pod, which `volume` then describes. */
  claim: volumeClaim.optional(),
  volume: persistentVolume,
});

const mountRequest = z.object({
  run: runNumber,
  pod: podIdentity,
  serviceAccountName: z.string(),
  fsGroup: z.int().optional(),
  fsGroupChangePolicy: z.string().optional(),
  /** Its containers have the volumes already, so their files are left as they are. */
  running: z.boolean(),
  volumes: z.array(podVolume),
});

const mountedVolume = z.object({
  name: z.string(),
  /** The directory or device that the runtime is given. */
  path: z.string(),
  /** Whether its file system keeps SELinux labels. */
  relabel: z.boolean(),
});

export type PodVolume = z.infer<typeof podVolume>;
export type MountRequest = z.infer<typeof mountRequest>;
export type MountedVolume = z.infer<typeof mountedVolume>;

/**
 * Has a run's volumes mounted. The work goes on between requests, for as long as the run is in
 * `runs`. The answer comes when all are mounted, at a new failure, or after 10 s. A repeat for a
 * running pod is its sync, which republishes and expands what needs it.
 */
export const mountVolumes = defineRequest({
  owner,
  name: 'mount-volumes',
  request: mountRequest,
  reply: z.discriminatedUnion('outcome', [
    z.object({ outcome: z.literal('mounted'), volumes: z.array(mountedVolume) }),
    z.object({ outcome: z.literal('waiting'), reason: z.string(), message: z.string() }),
  ]),
});

/**
 * Takes down all that the node shows of a pod's volumes, unless an unfinished run has its UID.
 * The work goes on between requests. It does not wait for an unstage.
 */
export const unmountVolumes = defineRequest({
  owner,
  name: 'unmount-volumes',
  request: z.object({ podUid: z.string() }),
  /** Empty once all is down. */
  reply: z.object({ waitingFor: z.array(z.string()) }),
});

/** The persistent CSI volumes that a pod wants, or that may be staged or published. */
export const volumesInUseSnapshot = defineSnapshot({
  owner,
  name: 'volumes-in-use',
  state: z.object({
    volumes: z.array(
      z.object({
        /** As `uniqueVolumeName` gives it. */
        name: z.string(),
        /** Absent for one that was found on disk: it is in use if the Node lists it as either. */
        needsAttachment: z.boolean().optional(),
      }),
    ),
    /** A record cannot be read, so no name may be taken out of the Node's list. */
    incomplete: z.boolean(),
  }),
});

const volumeStats = z.object({
  /** When they were measured, in milliseconds since 1970. */
  time: z.number(),
  capacityBytes: z.number().optional(),
  availableBytes: z.number().optional(),
  usedBytes: z.number().optional(),
  inodes: z.number().optional(),
  inodesFree: z.number().optional(),
  inodesUsed: z.number().optional(),
});

const volumeView = z.object({
  /** The PersistentVolume's name, or an inline volume's in its pod. Empty where no record has it. */
  volume: z.string(),
  kind: z.enum(['csi', 'local', 'nfs']),
  driver: z.string().optional(),
  volumeHandle: z.string().optional(),
  volumeMode: z.enum(['Filesystem', 'Block']),
  /** Absent for a staging. Name and namespace are empty for a pod that is known only from the disk. */
  pod: podIdentity.optional(),
  /** Its name in the pod. */
  name: z.string().optional(),
  claim: z.object({ namespace: z.string(), name: z.string() }).optional(),
  /** `found`: it was there at start, and no pod has asked for it yet. */
  state: z.enum(['found', 'mounting', 'mounted', 'unmounting', 'staged', 'unstaging']),
  path: z.string(),
  /** What it waits for, or the last failure. */
  message: z.string().optional(),
  stats: volumeStats.optional(),
});

export type VolumeStats = z.infer<typeof volumeStats>;
export type VolumeView = z.infer<typeof volumeView>;

/** Each pod's volumes, and each staging. */
export const listVolumes = defineRequest({
  owner,
  name: 'list-volumes',
  request: z.null(),
  reply: z.object({ volumes: z.array(volumeView) }),
});

const aboutVolume = volumeView.pick({ volume: true, kind: true, driver: true, path: true });
const aboutPodVolume = aboutVolume.extend({ pod: podIdentity });

export const volumeStaged = defineEvent({ owner, name: 'volume-staged', payload: aboutVolume });
export const volumeUnstaged = defineEvent({ owner, name: 'volume-unstaged', payload: aboutVolume });

export const volumeMounted = defineEvent({
  owner,
  name: 'volume-mounted',
  payload: aboutPodVolume,
});

export const volumeUnmounted = defineEvent({
  owner,
  name: 'volume-unmounted',
  payload: aboutPodVolume,
});

export const volumeExpanded = defineEvent({
  owner,
  name: 'volume-expanded',
  payload: aboutPodVolume.extend({
    claim: volumeClaim.pick({ namespace: true, name: true, uid: true }),
    capacity: z.string(),
  }),
});

/** Something is amiss with a volume, and does not hold up its pod's start. */
export const volumeWarning = defineEvent({
  owner,
  name: 'volume-warning',
  payload: aboutPodVolume.extend({ reason: z.string(), message: z.string() }),
});
