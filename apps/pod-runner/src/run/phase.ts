import { retimed } from '@caulk/env';
import { DEFAULT_GRACE_SECONDS, type Pod } from '@caulk/pod-spec';
import * as z from 'zod';

/** Kubernetes gives a container this long between the end of its preStop hook and SIGKILL. */
const AFTER_HOOK_MS = 2_000;
/** 68 years. The API allows periods that end past the last date that there is. */
const LONGEST_GRACE_SECONDS = 2 ** 31 - 1;

const DRAINED = 'Pod was terminated in response to imminent node shutdown.';
export const PREEMPTED = 'Preempted in order to admit critical pod';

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
  evicted: 'Evicted',
  preempted: 'Preempting',
  restarted: 'Restarted',
} as const;

export const stop = z.object({
  reason: z.string(),
  deadline: z.number(),
  bootTime: z.number().optional(),
  graceSeconds: z.number(),
  afterHookMs: z.number(),
});

const ending = z.object({
  stop,
  /** Why a scheduled pod was not admitted. */
  rejection: z.object({ reason: z.string(), message: z.string() }).optional(),
  /** Why the pod was evicted. It names no resource if the pod has passed a limit of its own. */
  eviction: z.object({ message: z.string(), resource: z.string().optional() }).optional(),
});

export const phase = z.discriminatedUnion('is', [
  /** It is started, and kept as its spec says. */
  z.object({ is: z.literal('running') }),
  /** pod-killer takes it down. It is then removed if no source wants it any more. */
  ending.extend({ is: z.literal('stopping'), then: z.enum(['stay', 'remove']) }),
  ending.extend({
    is: z.enum([
      // Nothing of it runs or will run, and its volumes and cgroup are being taken down.
      'releasing',
      // It stays on view, with its logs.
      'stopped',
      // A static pod that was drained, preempted or restarted. It keeps all that it has for its next run.
      'suspended',
      'removing',
    ]),
    outcome: z.enum(['Succeeded', 'Failed']),
  }),
]);

export type Stop = z.infer<typeof stop>;
export type Phase = z.infer<typeof phase>;
export type Ending = z.infer<typeof ending>;
export type Finished = Extract<Phase, { outcome: string }>;

export function stopIn(phase: Phase): Stop | undefined {
  return phase.is === 'running' ? undefined : phase.stop;
}

export function isFinished(phase: Phase): phase is Finished {
  return phase.is !== 'running' && phase.is !== 'stopping';
}

/** Whether no source wants the run any more. */
export function isRetired(phase: Phase): boolean {
  return phase.is === 'removing' || (phase.is === 'stopping' && phase.then === 'remove');
}

/** A second stop keeps the first one's reason, and can only take time away. */
export function afterStop(phase: Phase, next: Ending): Phase {
  if (phase.is === 'running') return { is: 'stopping', then: 'stay', ...next };
  if (phase.is !== 'stopping') return phase;
  const first = retimed(phase.stop, next.stop.bootTime);
  const least = (limit: Exclude<keyof Stop, 'reason' | 'bootTime'>): number =>
    Math.min(first[limit], next.stop[limit]);
  const limits = {
    deadline: least('deadline'),
    graceSeconds: least('graceSeconds'),
    afterHookMs: least('afterHookMs'),
  };
  return { ...phase, stop: { ...first, ...limits } };
}

export function afterRetirement(phase: Phase, stop: Stop): Phase {
  const next = afterStop(phase, { stop });
  if (next.is === 'stopping') return { ...next, then: 'remove' };
  return isFinished(next) ? { ...next, is: 'removing' } : next;
}

/** Whether a static pod that stops for this reason keeps all that it has for its next run. */
function suspends({ reason }: Stop): boolean {
  return [STOP_REASON.drained, STOP_REASON.preempted, STOP_REASON.restarted].some(
    (each) => each === reason,
  );
}

/** Whether a static pod runs, or will run again with all that it has. */
export function goesOn(phase: Phase): boolean {
  return phase.is === 'running' || (!isRetired(phase) && suspends(phase.stop));
}

/** Whether the pod was evicted for its files, so that nothing of it is kept, not even its logs. */
export function freesDisk({ eviction }: Ending): boolean {
  return eviction !== undefined && !['memory', 'pids'].includes(eviction.resource ?? '');
}

/** The reason and message of a pod that the node has stopped for its own sake, or for a limit. */
export function terminationOf(
  phase: Phase,
): { reason: string; message: string; isDisruption: boolean } | undefined {
  if (phase.is === 'running' || phase.rejection) return undefined;
  const {
    eviction,
    stop: { reason },
  } = phase;
  if (eviction)
    return { reason, message: eviction.message, isDisruption: eviction.resource !== undefined };
  switch (reason) {
    case STOP_REASON.drained:
      return { reason: 'Terminated', message: DRAINED, isDisruption: true };
    case STOP_REASON.preempted:
      return { reason, message: PREEMPTED, isDisruption: true };
    case STOP_REASON.deadlineExceeded:
      return {
        reason,
        message: 'Pod was active on the node longer than the specified deadline',
        isDisruption: false,
      };
    default:
      return undefined;
  }
}

/** A run that was handing its data on may have lost its heir, so its fate is decided again. */
export function afterRestart(phase: Phase): Phase {
  if (phase.is === 'running' || !suspends(phase.stop)) return phase;
  return phase.is === 'stopping' ? { ...phase, then: 'stay' } : { ...phase, is: 'suspended' };
}

/** Once nothing of a stopping run is left running. */
export function afterLastExit(
  phase: Extract<Phase, { is: 'stopping' }>,
  { isStatic, succeeded }: { isStatic: boolean; succeeded: boolean },
): Finished {
  const { then, ...ending } = phase;
  const staying = isStatic && suspends(phase.stop) ? 'suspended' : 'releasing';
  const outcome = succeeded && !phase.rejection && !terminationOf(phase) ? 'Succeeded' : 'Failed';
  return { ...ending, is: then === 'remove' ? 'removing' : staying, outcome };
}

export function graceSecondsOf({ metadata, spec }: Pod): number {
  const seconds = metadata.deletionGracePeriodSeconds ?? spec.terminationGracePeriodSeconds;
  return Math.max(1, seconds ?? DEFAULT_GRACE_SECONDS);
}

export function stopFrom(now: number, reason: string, seconds: number): Stop {
  const graceSeconds = Math.min(seconds, LONGEST_GRACE_SECONDS);
  return { reason, deadline: now + graceSeconds * 1000, graceSeconds, afterHookMs: AFTER_HOOK_MS };
}
