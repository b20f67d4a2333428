import { defineEvent, defineKeyedSnapshot, defineRequest } from '@caulk/bus';
import type { Pod } from '@caulk/pod-spec';
import * as z from 'zod';

const owner = 'pod-runner';

/** Rises with each start of a pod on this node, so it tells two lives of one UID apart. */
export const runNumber = z.int().positive();

export const podIdentity = z.object({ uid: z.string(), name: z.string(), namespace: z.string() });
export const containerKind = z.enum(['init', 'sidecar', 'app']);
export const heldDevices = z.object({ resource: z.string(), ids: z.array(z.string()) });

/** How many CPUs a container is to have to itself, and the bytes of each kind of memory to place. */
export const pinRequest = z.object({
  cpus: z.int().nonnegative(),
  memory: z.record(z.string(), z.number()),
});

export type PinRequest = z.infer<typeof pinRequest>;

const amounts = z.record(z.string(), z.string());
/** What a resize can change. */
export const containerAmounts = z.object({
  requests: amounts.optional(),
  limits: amounts.optional(),
});

export type ContainerAmounts = z.infer<typeof containerAmounts>;

const podShape = z.object({
  metadata: podIdentity,
  spec: z.object({ containers: z.array(z.object({ name: z.string() })) }),
});

/** Its source has validated it whole, so only its outline is checked, and it is not copied. */
export const pod = z.custom<Pod>((value) => podShape.safeParse(value).success, 'not a pod');

const unfinishedRun = z.object({
  run: runNumber,
  pod: podIdentity,
  /** In start order. `devices` is what the run was given, and is empty until then. */
  containers: z.array(
    z.object({
      name: z.string(),
      kind: containerKind,
      devices: z.array(heldDevices),
      /** The extended resources that it asks for. Absent for a pod that is known only from the runtime. */
      resources: z.array(z.string()).optional(),
      /** Absent for an init container that has done its work. */
      pin: pinRequest.optional(),
    }),
  ),
  /** Its sandbox is up, so that what it lacks of its pins is made up without a request. */
  isUp: z.boolean().optional(),
  /**
   * The ResourceClaims that its spec names, once it has had a sandbox. No hint tells of that, as
   * only a device-manager that has just started needs them.
   */
  claims: z.array(z.string()).optional(),
});

/** The unfinished runs: those that may still have, or get, a running container. */
export const runsSnapshot = defineKeyedSnapshot({
  owner,
  name: 'runs',
  version: 2,
  list: 'runs',
  entry: unfinishedRun,
  rest: z.object({
    /** The highest run number given out. A run at or below it that is not listed has finished. */
    highest: z.int().nonnegative(),
    /** Pods that another agent, such as a stopped kubelet, left running. They keep their devices. */
    foreignPodUids: z.array(z.string()),
  }),
});

export type Runs = ReturnType<typeof runsSnapshot.state.parse>;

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
  /** Just adopted from a kubelet, so that a container which is not ready may only lack a probe. */
  unprobed: z.boolean().optional(),
  /** Set while it stops. The deadline is in milliseconds since 1970. */
  stopping: z
    .object({ reason: z.string(), deadline: z.number(), waitingFor: z.array(z.string()) })
    .optional(),
});

export type PodView = z.infer<typeof podView>;

/**
 * Every pod that pod-runner holds anything for, finished ones included.
 * Of two with one name, the predecessor comes first.
 */
export const podsSnapshot = defineKeyedSnapshot({
  owner,
  name: 'pods',
  version: 2,
  list: 'pods',
  entry: podView,
  rest: z.object({
    draining: z.boolean().optional(),
    shuttingDown: z.boolean().optional(),
    /** While it is set, a static pod's absence means nothing. */
    readingManifests: z.boolean().optional(),
  }),
});

/** Stops all pods in priority order and starts no more. A repeat can only shorten the time. */
export const drain = defineRequest({
  owner,
  name: 'drain',
  request: z.object({
    /** The node's own setting if absent. */
    timeoutMs: z.number().positive().optional(),
    /** The part of that time that is kept for critical pods. */
    criticalMs: z.number().nonnegative().optional(),
  }),
  reply: z.object({ deadline: z.number() }),
});

/** Stops the static pods that a kubelet would start a second time, until `cancelDrain`. */
export const handBack = defineRequest({
  owner,
  name: 'hand-back',
  request: z.null(),
  reply: z.object({ runs: z.array(runNumber), deadline: z.number() }),
});

/** Lets pods start again. Stops that have begun are finished first. */
export const cancelDrain = defineRequest({
  owner,
  name: 'cancel-drain',
  request: z.null(),
  reply: z.object({ wasDraining: z.boolean() }),
});

const podLeak = z.object({
  kind: z.enum(['sandbox', 'mount', 'cgroup', 'directory', 'logs', 'rule', 'name']),
  /** Empty for a Service's rule. */
  uid: z.string(),
  /** A sandbox's ID, a rule's or a name's text, or the place of anything else. */
  path: z.string(),
});

export type PodLeak = z.infer<typeof podLeak>;

/** What the node has for pods that are not wanted, have no run, and are no other agent's. */
export const findPodLeaks = defineRequest({
  owner,
  name: 'find-pod-leaks',
  request: z.null(),
  reply: z.object({ leaks: z.array(podLeak) }),
});

const aboutPod = z.object({ run: runNumber, pod: podIdentity });
export const aboutContainer = aboutPod.extend({ container: z.string(), containerId: z.string() });

export type AboutPod = z.infer<typeof aboutPod>;
export type AboutContainer = z.infer<typeof aboutContainer>;

/** A pod, or one of its containers, cannot start yet. It is sent once for each new reason. */
export const podWaiting = defineEvent({
  owner,
  name: 'pod-waiting',
  payload: z.object({
    run: runNumber.optional(),
    pod: podIdentity,
    container: z.string().optional(),
    reason: z.string(),
    message: z.string(),
  }),
});

/** Every app container has started. */
export const podStarted = defineEvent({ owner, name: 'pod-started', payload: aboutPod });

export const podReadinessChanged = defineEvent({
  owner,
  name: 'pod-readiness-changed',
  payload: aboutPod.extend({ ready: z.boolean() }),
});

/** Every container has the resources that the pod was last resized to. */
export const podResized = defineEvent({ owner, name: 'pod-resized', payload: aboutPod });

export const podStopping = defineEvent({
  owner,
  name: 'pod-stopping',
  payload: aboutPod.extend({ reason: z.string(), deadline: z.iso.datetime() }),
});

/** Nothing of the run is running or will run. Its name and devices are free. */
export const podTerminated = defineEvent({
  owner,
  name: 'pod-terminated',
  payload: aboutPod.extend({ reason: z.string(), phase: z.enum(['Succeeded', 'Failed']) }),
});

export const containerStarted = defineEvent({
  owner,
  name: 'container-started',
  payload: aboutContainer.extend({ restartCount: z.int() }),
});

export const containerExited = defineEvent({
  owner,
  name: 'container-exited',
  payload: aboutContainer.extend({ exitCode: z.int(), reason: z.string() }),
});

/** A probe has reached its failure threshold or cannot be run, or a postStart hook has failed. */
export const containerUnhealthy = defineEvent({
  owner,
  name: 'container-unhealthy',
  payload: aboutContainer.extend({
    check: z.enum(['startup', 'liveness', 'readiness', 'postStart']),
    message: z.string(),
  }),
});
