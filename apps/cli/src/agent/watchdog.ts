import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';

/** A child gives a sign of life this often. */
export const HEARTBEAT_MS = 2_000;

type Activity = 'stopped' | 'asleep' | 'busy';

/**
 * How many beats in a row a child may miss. One that waits for a CPU or a disk is more likely
 * starved than frozen, and its successor would fare no better.
 */
const MAX_MISSED: Record<Activity, number> = { stopped: 2, asleep: 5, busy: 30 };

/**
 * Calls `onFrozen` once, if the process stops giving signs of life. Returns what to call at each.
 * It counts beats and not time, so a suspend, or a stall of this process, is one beat at most.
 */
export function watchForFreeze(
  scope: Scope,
  pid: number | undefined,
  onFrozen: (why: string) => void,
): () => void {
  let heard = true;
  let missed: Activity[] = [];
  const stop = scope.every(HEARTBEAT_MS, () => {
    missed = heard ? [] : [...missed, activityOf(pid)];
    heard = false;
    const isFrozen = Object.entries(MAX_MISSED).some(
      ([activity, most]) =>
        missed.length >= most &&
        (activity === 'busy' || missed.slice(-most).every((each) => each === activity)),
    );
    if (!isFrozen) return;
    stop();
    onFrozen(`silent for ${(missed.length * HEARTBEAT_MS) / 1000} s, and ${missed.at(-1) ?? ''}`);
  });
  return () => {
    heard = true;
  };
}

/** By the states of its threads. Where there is no /proc, it may be busy. */
function activityOf(pid: number | undefined): Activity {
  const { now } = realEnv.disk;
  const tasks = `/proc/${pid ?? 0}/task`;
  let states = '';
  try {
    for (const { name } of now.list(tasks)) {
      const stat = now.read(`${tasks}/${name}/stat`) ?? '';
      states += stat.charAt(stat.lastIndexOf(')') + 2);
    }
  } catch {
    // A thread ended as it was read.
    return 'busy';
  }
  if (/t/i.test(states)) return 'stopped';
  return /^S+$/.test(states) ? 'asleep' : 'busy';
}
