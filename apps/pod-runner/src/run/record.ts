import { containerAmounts, heldDevices, pod, type PodFit, runNumber } from '@caulk/contracts';
import { everyContainer, type Pod } from '@caulk/pod-spec';
import type { ManifestHistory } from '@caulk/service';
import type { StateFormat } from '@caulk/state-file';
import * as z from 'zod';
import { afterLastExit, phase, type Phase, stop, STOP_REASON, stopFrom } from './phase.js';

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
  stopSignal: z.string().optional(),
  /** Whom its first process ran as, where the runtime says. */
  user: z
    .object({ uid: z.number(), gid: z.number(), supplementalGroups: z.array(z.number()) })
    .optional(),
  /** The paths of the mounts that are read-only with all that is mounted in them, if any are. */
  recursiveMounts: z.array(z.string()).optional(),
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
  /** What `current` has in force, while that is not what the pod has been allocated. */
  actuated: containerAmounts.optional(),
  /** Set once `current` has to go. With `restart`, it is replaced whatever its exit code. */
  kill: stop.extend({ restart: z.boolean() }).optional(),
});

const runRecord = z.object({
  run: runNumber,
  phase,
  /** Its containers' resources are those that have been allocated. */
  pod,
  /** A resize that has not been admitted. */
  desired: z
    .object({
      resources: z.record(z.string(), containerAmounts),
      since: z.number(),
      /** As last decided. It is only shown, and is decided again at each change. */
      refusal: z
        .object({ reason: z.enum(['Deferred', 'Infeasible']), message: z.string() })
        .optional(),
    })
    .optional(),
  /** The pod's generation at the last resize that was admitted. */
  resizedIn: z.int().optional(),
  /** How many runs of this static pod were evicted before it, in a row. */
  evictions: z.int().optional(),
  /** Which source wants the pod. A run stays as it is while its source is not ready. */
  source: z.string(),
  origin: z.string(),
  /** Tells two versions of one UID apart. */
  revision: z.string(),
  startTime: z.number(),
  /** Sandboxes that belong to the run though they lack its labels. */
  adoptedSandboxes: z.array(z.string()),
  /** Set if the pod was suspended. What its runs since this one have left belongs to this run. */
  firstRun: runNumber.optional(),
  /** The container whose postStart hook has yet to end. */
  postStartDue: z.string().optional(),
  /** Containers that an earlier agent saw pass their startup probes. */
  startedBefore: z.array(z.object({ id: z.string(), ready: z.boolean() })).optional(),
  /** What Caulk cannot give the pod, as its source last said. While there is any, nothing starts. */
  unsupported: z.array(z.string()).optional(),
  /** Extended resources that the Node has without a plugin, so that there is nothing to allocate. */
  pluginless: z.array(z.string()).optional(),
  /** The newest sandbox. */
  sandbox: z
    .object({
      id: z.string(),
      up: z.boolean(),
      ips: z.array(z.string()),
      createdAt: z.number().default(0),
      /** How many before it, in a row, did not last. */
      restarts: z.int().default(0),
    })
    .optional(),
  /** In start order. */
  slots: z.array(slot),
  conditions: z.array(z.object({ type: z.string(), holds: z.boolean(), since: z.number() })),
});

export type Instance = z.infer<typeof instance>;

export type Slot = z.infer<typeof slot>;
export type RunRecord = z.infer<typeof runRecord>;

/** Format 1 spread the phase over these fields. */
const flagsOfFormat1 = z.object({
  source: z.string(),
  stop: stop.optional(),
  outcome: z.enum(['Succeeded', 'Failed']).optional(),
  rejection: z.object({ reason: z.string(), message: z.string() }).optional(),
  retired: z.boolean(),
});

export const RECORD_FORMAT: StateFormat<RunRecord> = {
  version: 2,
  parse(data, version) {
    if (version > 1) return runRecord.parse(data);
    const { source, stop, outcome, rejection, retired } = flagsOfFormat1.parse(data);
    let phase: Phase = { is: 'running' };
    if (stop) phase = { is: 'stopping', stop, rejection, then: retired ? 'remove' : 'stay' };
    if (outcome && phase.is === 'stopping') {
      phase = afterLastExit(phase, {
        isStatic: source !== SOURCE.api,
        succeeded: outcome === 'Succeeded',
      });
    }
    return runRecord.parse({ ...(data as object), phase });
  },
};

/** A pod as its source gives it. */
export interface WantedPod extends Pick<
  RunRecord,
  'pod' | 'source' | 'origin' | 'revision' | 'unsupported' | 'evictions'
> {
  /** What it runs without, as a feature gate is off. */
  ignored?: string[];
  /** Why its source does not let it start yet. */
  held?: { reason: string; message: string };
  /** Set if it is wanted only for its status and logs: the reason with which it is stopped. */
  stop?: string | undefined;
  /** Of a static pod's file. */
  history?: ManifestHistory;
  /** A scheduled pod has one or the other, once cluster-link has been asked. */
  fit?: PodFit;
  fitFailure?: string;
}

/** As in the annotation `kubernetes.io/config.source`, and one for a pod that has no source. */
export const SOURCE = { manifests: 'file', api: 'api', runtime: 'runtime' } as const;

/** One for each of the pod's containers. Those that are `known` stay as they are. */
export function slotsOf(pod: Pod, known: readonly Slot[] = []): Slot[] {
  return everyContainer(pod).map(
    ({ container: { name } }) =>
      known.find((each) => each.name === name) ?? {
        name,
        devices: [],
        started: false,
        ready: false,
        backoffFrom: 0,
      },
  );
}

export function newRecord(run: number, wanted: WantedPod, now: number): RunRecord {
  const { pod, source, origin, revision, evictions } = wanted;
  const slots = slotsOf(pod);
  const history = { adoptedSandboxes: [], conditions: [], phase: { is: 'running' } as const };
  return { run, pod, source, origin, revision, evictions, startTime: now, slots, ...history };
}

/** The next run of a suspended pod. It starts as after a reboot, whatever its restart policy. */
export function resumedRecord(
  run: number,
  wanted: WantedPod,
  drained: RunRecord,
  now: number,
): RunRecord {
  const kill = { ...stopFrom(now, STOP_REASON.drained, 0), restart: true };
  const slots = slotsOf(wanted.pod, drained.slots).map((slot) => ({
    ...slot,
    devices: [],
    ...(slot.current && { kill, backoffFrom: slot.current.attempt }),
  }));
  const { adoptedSandboxes, firstRun = drained.run } = drained;
  return { ...newRecord(run, wanted, now), slots, firstRun, adoptedSandboxes };
}

/** Whether a sandbox of this pod's, with this run in its label, belongs to the record's run. */
export function spansRun(
  { run, firstRun = run }: RunRecord,
  labelled: number | undefined,
): boolean {
  return labelled !== undefined && labelled >= firstRun && labelled <= run;
}
