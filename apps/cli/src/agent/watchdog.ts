import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';

/** A child gives a sign of life this often. */
export const HEARTBEAT_MS = 2_000;
/** One that must be asked for each is left in peace for this long after an answer. */
const REST_MS = 10_000;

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
  ask?: () => void,
): () => void {
  let heard = true;
  let missed: Activity[] = [];
  const beat = (): void => {
    missed = heard ? [] : [...missed, activityOf(pid)];
    heard = false;
    if (isFrozen(missed)) {
      onFrozen(`silent for ${(missed.length * HEARTBEAT_MS) / 1000} s, and ${missed.at(-1) ?? ''}`);
      return;
    }
    ask?.();
    beatIn(HEARTBEAT_MS);
  };
  let cancel = scope.after(HEARTBEAT_MS, beat);
  const beatIn = (delayMs: number): void => {
    cancel();
    cancel = scope.after(delayMs, beat);
  };
  // The kernel tells at once of a child that a signal has stopped.
  if (ask) scope.on(process, 'SIGCHLD', () => heard && activityOf(pid) === 'stopped' && beatIn(0));
  return () => {
    heard = true;
    if (ask) beatIn(REST_MS);
  };
}

function isFrozen(missed: Activity[]): boolean {
  return Object.entries(MAX_MISSED).some(
    ([activity, most]) =>
      missed.length >= most &&
      (activity === 'busy' || missed.slice(-most).every((each) => each === activity)),
  );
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
