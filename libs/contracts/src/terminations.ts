import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import type { LifecycleHandler } from '@caulk/pod-spec';
import * as z from 'zod';
import { aboutContainer, podIdentity, runNumber } from './pods.js';

const owner = 'pod-killer';

/** Named by the runtime's ID, so a late request can never reach a successor. */
const target = z.object({
  /** A sandbox's containers are stopped with it. */
  kind: z.enum(['sandbox', 'container']),
  id: z.string().min(1),
});

const handler = z.custom<LifecycleHandler>(
  (value) => typeof value === 'object' && value !== null,
  'not a hook',
);

export const terminateRequest = z.object({
  run: runNumber,
  pod: podIdentity,
  target,
  reason: z.string(),
  /**
   * When SIGKILL is due, in milliseconds since 1970. A repeat can only move it earlier.
   * A pod that is told late still gets its grace period.
   */
  deadline: z.number(),
  /** When the machine booted, by the clock that set the deadline. It shows a step of the clock. */
  bootTime: z.number().optional(),
  /** No more than this is ever left, whatever happens to the clock. */
  graceSeconds: z.number().nonnegative(),
  /**
   * The least time before SIGKILL for a container whose signal had to wait, even past the deadline.
   * 0 makes the deadline firm, as for a machine that is about to go down.
   */
  afterHookMs: z.number().nonnegative(),
  /** A container whose start is under way. The stop of its sandbox would kill it with no warning. */
  starting: z.string().optional(),
  /** Where HTTP hooks go. */
  podIP: z.string().optional(),
  /** In start order. A container that is not listed is stopped as an app container. */
  containers: z.array(
    z.object({
      name: z.string(),
      sidecar: z.boolean(),
      preStop: handler.optional(),
      ports: z.array(z.object({ name: z.string().optional(), containerPort: z.int() })),
    }),
  ),
});

export type TerminateRequest = z.infer<typeof terminateRequest>;

/** A stop that has gone on for this long past its deadline is a problem. */
export const OVERDUE_MS = 3_000;

/** A write that takes longer is reported. */
export const SLOW_DISK_MS = 1_000;

/** How long a stop waits for one write: a slow disk must not use up a short grace period. */
export function diskPatienceMs(graceSeconds: number): number {
  return Math.min(SLOW_DISK_MS, graceSeconds * 125);
}

/** Answers as soon as the target has stopped, or after a second with what it still waits for. */
export const terminate = defineRequest({
  owner,
  name: 'terminate',
  request: terminateRequest,
  reply: z.object({ done: z.boolean(), waitingFor: z.array(z.string()), deadline: z.number() }),
});

const terminationView = terminateRequest
  .pick({ run: true, pod: true, target: true, reason: true, deadline: true })
  .extend({ waitingFor: z.array(z.string()) });

export type TerminationView = z.infer<typeof terminationView>;

/** The stops that are under way. */
export const terminationsSnapshot = defineSnapshot({
  owner,
  name: 'terminations',
  state: z.object({ terminations: z.array(terminationView) }),
});

/** A container's stop has begun: its preStop hook, if any, and then its stop signal. */
export const containerStopping = defineEvent({
  owner,
  name: 'container-stopping',
  payload: aboutContainer.extend({ reason: z.string(), deadline: z.iso.datetime() }),
});

export const preStopFailed = defineEvent({
  owner,
  name: 'pre-stop-failed',
  payload: aboutContainer.extend({ message: z.string() }),
});

/** A container still ran at its deadline, and got SIGKILL. */
export const containerKilled = defineEvent({
  owner,
  name: 'container-killed',
  payload: aboutContainer,
});
