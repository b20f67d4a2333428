const SOONEST_MS = 50;

export interface Sample {
  atMs: number;
  bytes: number;
}

/**
 * How long until a log should be measured again: half the time that it needs to reach the limit
 * at its present rate. The wait at most doubles, since a burst often follows a pause.
 * `plannedMs` is the last wait, which a check that came early does not set back.
 */
export function nextCheckMs(before: Sample, now: Sample, bytesLeft: number, plannedMs = 0): number {
  const elapsedMs = Math.max(1, now.atMs - before.atMs);
  const grownBytes = now.bytes - before.bytes;
  const untilFullMs = grownBytes > 0 ? (bytesLeft * elapsedMs) / grownBytes : Infinity;
  return Math.max(SOONEST_MS, Math.min(untilFullMs / 2, Math.max(elapsedMs, plannedMs) * 2));
}
