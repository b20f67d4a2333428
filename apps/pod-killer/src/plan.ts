import type { TerminateRequest } from '@caulk/contracts';

/** A preStop hook that has begun. It is never begun twice. */
export interface HookProgress {
  beganAt: number;
  endedAt?: number | undefined;
}

type Limits = Pick<TerminateRequest, 'deadline' | 'afterHookMs'>;

/** A clock that was set back must not stretch a stop past its grace period. */
export function clamped(request: TerminateRequest, now: number): TerminateRequest {
  return { ...request, deadline: Math.min(request.deadline, now + request.graceSeconds * 1000) };
}

/** What a repeated request changes, or undefined for nothing. It can only take time away. */
export function tightened(held: TerminateRequest, repeat: Limits): TerminateRequest | undefined {
  const deadline = Math.min(held.deadline, repeat.deadline);
  const afterHookMs = Math.min(held.afterHookMs, repeat.afterHookMs);
  const same = deadline === held.deadline && afterHookMs === held.afterHookMs;
  return same ? undefined : { ...held, deadline, afterHookMs };
}

/** When a container gets SIGKILL. A hook is cut off at the deadline, so that bounds its end. */
export function killTime({ deadline, afterHookMs }: Limits, hook?: HookProgress): number {
  if (!hook) return deadline;
  return Math.max(deadline, Math.min(hook.endedAt ?? deadline, deadline) + afterHookMs);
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
