import { retimed } from '@caulk/env';
import type { Pod } from '@caulk/pod-spec';
import * as z from 'zod';

/** Kubernetes gives a container this long between the end of its preStop hook and SIGKILL. */
const AFTER_HOOK_MS = 2_000;
const DEFAULT_GRACE_SECONDS = 30;
/** 68 years. The API allows periods that end past the last date that there is. */
const LONGEST_GRACE_SECONDS = 2 ** 31 - 1;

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
      // A static pod that a drain has stopped. It keeps all that it has for its next run.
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

/** A drained run that was handing its data on may have lost its heir, so its fate is decided again. */
export function afterRestart(phase: Phase): Phase {
  if (phase.is === 'running' || phase.stop.reason !== STOP_REASON.drained) return phase;
  return phase.is === 'stopping' ? { ...phase, then: 'stay' } : { ...phase, is: 'suspended' };
}

/** Once nothing of a stopping run is left running. */
export function afterLastExit(
  { then, stop, rejection }: Extract<Phase, { is: 'stopping' }>,
  { isStatic, succeeded }: { isStatic: boolean; succeeded: boolean },
): Finished {
  const drained = stop.reason === STOP_REASON.drained;
  const cutShort = drained || stop.reason === STOP_REASON.deadlineExceeded || rejection;
  const staying = drained && isStatic ? 'suspended' : 'releasing';
  const outcome = succeeded && !cutShort ? 'Succeeded' : 'Failed';
  return { is: then === 'remove' ? 'removing' : staying, stop, rejection, outcome };
}

export function graceSecondsOf({ metadata, spec }: Pod): number {
  const seconds = metadata.deletionGracePeriodSeconds ?? spec.terminationGracePeriodSeconds;
  return Math.max(1, seconds ?? DEFAULT_GRACE_SECONDS);
}

export function stopFrom(now: number, reason: string, seconds: number): Stop {
  const graceSeconds = Math.min(seconds, LONGEST_GRACE_SECONDS);
  return { reason, deadline: now + graceSeconds * 1000, graceSeconds, afterHookMs: AFTER_HOOK_MS };
}
