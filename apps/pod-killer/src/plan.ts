import type { TerminateRequest } from '@caulk/contracts';

/** A preStop hook that has begun. It is never begun twice. */
export interface HookProgress {
  beganAt: number;
  endedAt?: number | undefined;
}

type Limits = Pick<TerminateRequest, 'deadline' | 'graceSeconds' | 'afterHookMs'>;

/** The runtime signals a container at once, so a call that has lasted this long has done it. */
export const SIGNAL_TAKES_MS = 500;
/** A stop that reaches its pod within this time is not late. */
const ON_TIME_MS = 1_000;

/** A clock that was set back must not stretch a stop past its grace period. */
export function clamped(request: TerminateRequest, now: number): TerminateRequest {
  return { ...request, deadline: Math.min(request.deadline, now + request.graceSeconds * 1000) };
}

/** What a repeated request changes, or undefined for nothing. It can only take time away. */
export function tightened(
  held: TerminateRequest,
  repeat: Limits & Pick<TerminateRequest, 'starting'>,
): TerminateRequest | undefined {
  const limits = ['deadline', 'graceSeconds', 'afterHookMs'] as const;
  const lower = limits.filter((limit) => repeat[limit] < held[limit]);
  const hasSettled = held.starting !== undefined && repeat.starting === undefined;
  if (lower.length === 0 && !hasSettled) return undefined;
  return {
    ...held,
    ...(hasSettled && { starting: undefined }),
    ...Object.fromEntries(lower.map((limit) => [limit, repeat[limit]])),
  };
}

/** Whether a pod that first hears of its stop now has lost a part of its grace period. */
export function isLate({ deadline, graceSeconds }: Limits, now: number): boolean {
  return now + graceSeconds * 1000 > deadline + ON_TIME_MS;
}

/** A pod that was told late has its grace period from then, or only a moment if time is firm. */
export function deadlineOf({ deadline, graceSeconds, afterHookMs }: Limits, toldAt = 0): number {
  const graceMs = afterHookMs === 0 ? SIGNAL_TAKES_MS : graceSeconds * 1000;
  return toldAt === 0 ? deadline : Math.max(deadline, toldAt + graceMs);
}

/** When a container gets SIGKILL: never without time to act on its signal, for which it may have `waited`. */
export function killTime(
  { deadline, graceSeconds, afterHookMs }: Limits,
  signalledAt: number,
  waited: boolean,
): number {
  const leastMs = waited ? afterHookMs : Math.min(afterHookMs, graceSeconds * 1000);
  return Math.max(deadline, signalledAt + Math.max(leastMs, SIGNAL_TAKES_MS));
}

/**
 * The running containers in the order of their signals, each with those that must exit first.
 * A sidecar outlives every other container but the sidecars that started before it.
 */
export function stopOrder<C extends { name: string }>(
  specs: TerminateRequest['containers'],
  running: readonly C[],
): { container: C; after: C[] }[] {
  const rankOf = ({ name }: C): number => {
    const index = specs.findIndex((spec) => spec.name === name);
    return specs[index]?.sidecar ? specs.length - index : 0;
  };
  const ranked = running.map((container) => ({ container, rank: rankOf(container) }));
  return ranked
    .sort((a, b) => a.rank - b.rank)
    .map(({ container, rank }) => ({
      container,
      after: ranked.filter((other) => other.rank < rank).map((other) => other.container),
    }));
}
