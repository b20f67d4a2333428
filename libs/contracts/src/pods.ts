import { defineSnapshot } from '@caulk/bus';
import type { Pod } from '@caulk/pod-spec';
import * as z from 'zod';

/** Rises with each start of a pod on this node, so it tells two lives of one UID apart. */
export const runNumber = z.int().positive();

export const podIdentity = z.object({ uid: z.string(), name: z.string(), namespace: z.string() });
export const containerKind = z.enum(['init', 'sidecar', 'app']);
export const heldDevices = z.object({ resource: z.string(), ids: z.array(z.string()) });

const podShape = z.object({
  metadata: podIdentity,
  spec: z.object({ containers: z.array(z.object({ name: z.string() })) }),
});

/** Its source has validated it whole, so only its outline is checked, and it is not copied. */
export const pod = z.custom<Pod>((value) => podShape.safeParse(value).success, 'not a pod');

const runs = z.object({
  /** The highest run number given out. A run at or below it that is not listed has finished. */
  highest: z.int().nonnegative(),
  runs: z.array(
    z.object({
      run: runNumber,
      pod: podIdentity,
      /** In start order. `devices` is what the run was given, and is empty until then. */
      containers: z.array(
        z.object({ name: z.string(), kind: containerKind, devices: z.array(heldDevices) }),
      ),
    }),
  ),
  /** Pods that another agent, such as a stopped kubelet, left running. They keep their devices. */
  foreignPodUids: z.array(z.string()),
});

export type Runs = z.infer<typeof runs>;

/** The unfinished runs: those that may still have, or get, a running container. */
export const runsSnapshot = defineSnapshot({ owner: 'pod-runner', name: 'runs', state: runs });

const podView = z.object({
  /** Absent while the pod waits for its predecessor. */
  run: runNumber.optional(),
  /** With its status. While it stops it has a `deletionTimestamp`. */
  pod,
  /** The current sandbox, if there is one. */
  sandboxId: z.string().optional(),
  /** Where the pod came from, such as its manifest's path. */
  origin: z.string(),
  /** What the pod waits for, if anything. */
  waiting: z.object({ reason: z.string(), message: z.string() }).optional(),
});

export type PodView = z.infer<typeof podView>;

/**
 * Every pod that pod-runner holds anything for, finished ones included.
 * Of two with one name, the predecessor comes first.
 */
export const podsSnapshot = defineSnapshot({
  owner: 'pod-runner',
  name: 'pods',
  state: z.object({ pods: z.array(podView) }),
});
