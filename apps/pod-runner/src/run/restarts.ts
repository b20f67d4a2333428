import { type AnyContainerKind, type Pod, restartsAfter } from '@caulk/pod-spec';
import { backoffMs } from '@caulk/scope';
import type { Stop } from './phase.js';
import type { Instance, RunRecord, Slot } from './record.js';
import type { SandboxView } from './view.js';

const FIRST_BACKOFF_MS = 10_000;
const BACKOFF_RESET_MS = 600_000;
/** From one sandbox's creation to the next. The first that dies is replaced at once. */
export const SANDBOX_BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 60_000 };

/** An init container that ran out of memory has not done its work, whatever its exit code. */
export function hasSucceeded(kind: AnyContainerKind, instance: Instance | undefined): boolean {
  if (instance?.state !== 'exited' || instance.exitCode !== 0) return false;
  return kind !== 'init' || instance.reason !== 'OOMKilled';
}

/** Whether a container that has exited is to be started again. */
export function willRestart(
  pod: Pod,
  kind: AnyContainerKind,
  { name, current, kill }: Slot,
): boolean {
  if (current?.state !== 'exited' || kind === 'ephemeral') return false;
  if (kill?.restart) return true;
  const succeeded = hasSucceeded(kind, current);
  return !(kind === 'init' && succeeded) && restartsAfter(pod, name, current.exitCode, succeeded);
}

/** How long after its exit a container waits: not at all the first time, then 10 s, doubling. */
export function restartDelayMs(kind: AnyContainerKind, slot: Slot, longestMs: number): number {
  const { current, backoffFrom } = slot;
  if (!current || endsSeries(kind, current)) return 0;
  return backoffMs(
    { firstDelayMs: FIRST_BACKOFF_MS, maxDelayMs: longestMs },
    current.attempt - backoffFrom,
  );
}

/** How many times in a row a static pod has been evicted, with the run that now has been. */
export function evictionsOf({ evictions = 0, startTime }: RunRecord, { deadline }: Stop): number {
  return deadline - startTime >= BACKOFF_RESET_MS ? 1 : evictions + 1;
}

/** How long after its eviction a static pod starts again. */
export function evictionDelayMs(record: RunRecord, stop: Stop, longestMs: number): number {
  return backoffMs(
    { firstDelayMs: FIRST_BACKOFF_MS, maxDelayMs: longestMs },
    evictionsOf(record, stop),
  );
}

function endsSeries(kind: AnyContainerKind, instance: Instance): boolean {
  if (kind === 'init' && hasSucceeded(kind, instance)) return true;
  const { startedAt, finishedAt } = instance;
  return startedAt > 0 && finishedAt - startedAt >= BACKOFF_RESET_MS;
}

/** Brings a slot up to date with the runtime's containers of that name, newest first. */
export function remember(slot: Slot, kind: AnyContainerKind, seen: Instance[], now: number): Slot {
  const { current } = slot;
  const [newest, older] = seen;
  const same = current && (seen.find(({ id }) => id === current.id) ?? vanished(current, now));
  if (newest && newest.id !== same?.id && (!same || newest.attempt >= same.attempt)) {
    let { backoffFrom } = slot;
    if (!same || (kind === 'init' && hasSucceeded(kind, same))) backoffFrom = newest.attempt;
    else if (endsSeries(kind, same)) backoffFrom = same.attempt;
    const { name, devices } = slot;
    const fresh = { started: false, ready: false, backoffFrom };
    return { name, devices, current: newest, previous: older ?? same, ...fresh };
  }
  if (!same || same === current) return slot;
  return {
    ...slot,
    current: same,
    ...(same.state === 'exited' && { started: false, ready: false, actuated: undefined }),
  };
}

/** Brings the record's sandbox up to date with the runtime's newest. */
export function rememberSandbox(
  before: RunRecord['sandbox'],
  newest: SandboxView | undefined,
): RunRecord['sandbox'] {
  if (!newest) return before && { ...before, up: false };
  const { id, ready: up, ips, createdAt } = newest;
  if (before?.id === id) return { ...before, up, ips };
  const restarts =
    before && createdAt - before.createdAt < BACKOFF_RESET_MS ? before.restarts + 1 : 0;
  return { id, up, ips, createdAt, restarts };
}

function vanished(instance: Instance, now: number): Instance {
  if (instance.state === 'exited') return instance;
  return {
    ...instance,
    state: 'exited',
    finishedAt: now,
    exitCode: 137,
    reason: 'ContainerStatusUnknown',
    message: 'The container could not be located when the pod was terminated',
  };
}
