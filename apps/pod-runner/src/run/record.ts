import { heldDevices, pod, type PodFit, runNumber } from '@caulk/contracts';
import { allContainers, type Pod } from '@caulk/pod-spec';
import * as z from 'zod';

/** Kubernetes gives a container this long between the end of its preStop hook and SIGKILL. */
const AFTER_HOOK_MS = 2_000;
const DEFAULT_GRACE_SECONDS = 30;
/** 68 years. The API allows periods that end past the last date that there is. */
const LONGEST_GRACE_SECONDS = 2 ** 31 - 1;

/** One container that the runtime started, or tried to. Times are in milliseconds since 1970. */
const instance = z.object({
  id: z.string(),
  /** Such as `containerd`. */
  runtime: z.string(),
  sandboxId: z.string(),
  attempt: z.int(),
  state: z.enum(['running', 'exited', 'unknown']),
  startedAt: z.number(),
  finishedAt: z.number(),
  exitCode: z.int(),
  reason: z.string(),
  message: z.string(),
  image: z.string(),
  imageRef: z.string(),
  /** The kubelet's hash of the spec that it was made from. */
  hash: z.string().optional(),
});

const stop = z.object({
  reason: z.string(),
  deadline: z.number(),
  graceSeconds: z.number(),
  afterHookMs: z.number(),
});

/** What is known of one container of the spec, even when the runtime is away or has forgotten. */
const slot = z.object({
  name: z.string(),
  devices: z.array(heldDevices),
  current: instance.optional(),
  previous: instance.optional(),
  started: z.boolean(),
  ready: z.boolean(),
  /** The attempt with which the present series of restarts began. */
  backoffFrom: z.int(),
  /** Set once `current` has to go. With `restart`, it is replaced whatever its exit code. */
  kill: stop.extend({ restart: z.boolean() }).optional(),
});

export const runRecord = z.object({
  run: runNumber,
  pod,
  /** Which source wants the pod. A run stays as it is while its source is not ready. */
  source: z.string(),
  origin: z.string(),
  /** Tells two versions of one UID apart. */
  revision: z.string(),
  startTime: z.number(),
  /** Sandboxes that belong to the run though they lack its labels. */
  adoptedSandboxes: z.array(z.string()),
  /** Set if the pod was drained. What its runs since this one have left belongs to this run. */
  firstRun: runNumber.optional(),
  /** The container whose postStart hook has yet to end. */
  postStartDue: z.string().optional(),
  /** Containers that an earlier agent saw pass their startup probes. */
  startedBefore: z.array(z.object({ id: z.string(), ready: z.boolean() })).optional(),
  /** What a scheduled pod asks for and Caulk cannot give. While there is any, nothing starts. */
  unsupported: z.array(z.string()).optional(),
  /** Extended resources that the Node has without a plugin, so that there is nothing to allocate. */
  pluginless: z.array(z.string()).optional(),
  /** Why a scheduled pod was not admitted. */
  rejection: z.object({ reason: z.string(), message: z.string() }).optional(),
  /** The newest sandbox. */
  sandbox: z.object({ id: z.string(), up: z.boolean(), ips: z.array(z.string()) }).optional(),
  /** In start order. */
  slots: z.array(slot),
  conditions: z.array(z.object({ type: z.string(), holds: z.boolean(), since: z.number() })),
  stop: stop.optional(),
  /** Set when nothing of the run is running or will run. */
  outcome: z.enum(['Succeeded', 'Failed']).optional(),
  /** No source wants it any more: once it has stopped, all that it left is removed. */
  retired: z.boolean(),
});

export type Instance = z.infer<typeof instance>;
export type Stop = z.infer<typeof stop>;
export type Slot = z.infer<typeof slot>;
export type RunRecord = z.infer<typeof runRecord>;

/** A pod as its source gives it. */
export interface WantedPod extends Pick<
  RunRecord,
  'pod' | 'source' | 'origin' | 'revision' | 'unsupported'
> {
  /** A scheduled pod has one or the other, once cluster-link has been asked. */
  fit?: PodFit;
  fitFailure?: string;
}

/** As in the annotation `kubernetes.io/config.source`. */
export const SOURCE = { manifests: 'file', api: 'api' } as const;

/** Why a whole run stops. These are public: events and `caulk describe` show them. */
export const STOP_REASON = {
  removed: 'Removed',
  replaced: 'Replaced',
  deleted: 'Deleted',
  orphaned: 'Orphaned',
  takenOver: 'TakenOver',
  completed: 'Completed',
  deadlineExceeded: 'DeadlineExceeded',
  drained: 'NodeShutdown',
} as const;

export function newRecord(run: number, wanted: WantedPod, now: number): RunRecord {
  const { pod, source, origin, revision } = wanted;
  const slots = allContainers(pod).map(({ container: { name } }) => ({
    name,
    devices: [],
    started: false,
    ready: false,
    backoffFrom: 0,
  }));
  const history = { adoptedSandboxes: [], conditions: [], retired: false };
  return { run, pod, source, origin, revision, startTime: now, slots, ...history };
}

/** A static pod that a drain has stopped. It keeps all that it has, and goes on afterwards. */
export function isSuspended({ stop, outcome, source }: RunRecord): boolean {
  return stop?.reason === STOP_REASON.drained && source !== SOURCE.api && outcome !== undefined;
}

/** The next run of a drained pod. It starts as after a reboot, whatever its restart policy. */
export function resumedRecord(
  run: number,
  wanted: WantedPod,
  drained: RunRecord,
  now: number,
): RunRecord {
  const kill = { ...stopFrom(now, STOP_REASON.drained, 0), restart: true };
  const slots = drained.slots.map((slot) => ({
    ...slot,
    devices: [],
    ...(slot.current && { kill, backoffFrom: slot.current.attempt }),
  }));
  return { ...newRecord(run, wanted, now), slots, firstRun: drained.firstRun ?? drained.run };
}

/** Whether a sandbox of this pod's, with this run in its label, belongs to the record's run. */
export function spansRun(
  { run, firstRun = run }: RunRecord,
  labelled: number | undefined,
): boolean {
  return labelled !== undefined && labelled >= firstRun && labelled <= run;
}

export function graceSecondsOf({ metadata, spec }: Pod): number {
  const seconds = metadata.deletionGracePeriodSeconds ?? spec.terminationGracePeriodSeconds;
  return Math.max(1, seconds ?? DEFAULT_GRACE_SECONDS);
}

export function stopFrom(now: number, reason: string, seconds: number): Stop {
  const graceSeconds = Math.min(seconds, LONGEST_GRACE_SECONDS);
  return { reason, deadline: now + graceSeconds * 1000, graceSeconds, afterHookMs: AFTER_HOOK_MS };
}

/** A second stop keeps the first one's reason, and can only take time away. */
export function earlierStop(held: Stop | undefined, next: Stop): Stop {
  if (!held) return next;
  return {
    reason: held.reason,
    deadline: Math.min(held.deadline, next.deadline),
    graceSeconds: Math.min(held.graceSeconds, next.graceSeconds),
    afterHookMs: Math.min(held.afterHookMs, next.afterHookMs),
  };
}
