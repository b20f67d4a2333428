import { CRITICAL_PRIORITY, priorityOf } from '@caulk/pod-spec';
import { graceSecondsOf, type Stop, STOP_REASON } from '../run/phase.js';
import type { RunRecord } from '../run/record.js';

/** How long pods get to be gone after their SIGKILL, before the next priority has its turn. */
const SETTLE_MS = 1_000;

export interface DrainLimits {
  /** When all pods must be gone, in milliseconds since 1970. */
  deadline: number;
  bootTime?: number | undefined;
  timeoutMs: number;
  /** The end of the time that is kept for critical pods. */
  criticalMs: number;
}

type Unfinished = Pick<RunRecord, 'run' | 'pod'> & { stop?: Stop | undefined };

export interface DrainStep {
  stops: { run: number; stop: Stop }[];
  /** When to plan again, if no run finishes before. */
  nextAt: number;
}

/**
 * Stops the lowest priority that is left. It may take whatever the later ones do not need, and
 * each of those keeps its grace period or an equal share, whichever is less.
 */
export function drainStep(
  unfinished: readonly Unfinished[],
  { deadline, timeoutMs, criticalMs }: DrainLimits,
  now: number,
): DrainStep {
  const settleMs = Math.min(SETTLE_MS, timeoutMs / 10);
  const lastKillAt = deadline - settleMs;
  const pending = unfinished.filter(({ stop }) => !stop || now < stop.deadline + settleMs);
  const priorities = [...new Set(pending.map(({ pod }) => priorityOf(pod)))].sort((a, b) => a - b);
  const [lowest, ...later] = priorities;
  if (lowest === undefined) return { stops: [], nextAt: Infinity };
  const at = (priority: number): Unfinished[] =>
    pending.filter(({ pod }) => priorityOf(pod) === priority);

  const isCritical = (priority: number): boolean => priority >= CRITICAL_PRIORITY;
  const beforeCritical = !isCritical(lowest) && later.some(isCritical);
  const classEnd = beforeCritical ? Math.min(deadline - criticalMs, lastKillAt) : lastKillAt;
  const peers = later.filter((priority) => isCritical(priority) === isCritical(lowest));
  const shareMs = Math.max(0, classEnd - now) / (peers.length + 1);
  const keptMs = peers
    .map((priority) => Math.max(...at(priority).map(({ pod }) => graceSecondsOf(pod) * 1000)))
    .reduce((sum, graceMs) => sum + Math.min(graceMs, shareMs), 0);

  const outOfTime = now >= lastKillAt;
  const stops = (outOfTime ? pending : at(lowest)).map(({ run, pod, stop }) => {
    const graceSeconds = graceSecondsOf(pod);
    const due = Math.min(now + graceSeconds * 1000, classEnd - keptMs, stop?.deadline ?? Infinity);
    const reason = STOP_REASON.drained;
    return { run, stop: { reason, deadline: Math.floor(due), graceSeconds, afterHookMs: 0 } };
  });
  const levelEnd = Math.max(...stops.map(({ stop }) => stop.deadline)) + settleMs;
  return { stops, nextAt: outOfTime ? Infinity : Math.min(levelEnd, lastKillAt) };
}
