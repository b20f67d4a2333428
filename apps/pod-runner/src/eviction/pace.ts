export const SLOWEST_MS = 10_000;
export const FASTEST_MS = 100;
/** What one busy process takes, in bytes and in PIDs for each millisecond. */
const USUAL_RATE = { memory: (512 * 2 ** 20) / 1000, pids: 5 };

/**
 * When to look again, so that the margin is not used up before. `fell` is how fast it was last seen
 * to fall. The kernel's OOM killer does not wait for a slow poll.
 */
export function pauseMs(resource: 'memory' | 'pids', margin: number, fell: number): number {
  const rate = Math.max(USUAL_RATE[resource], 2 * fell);
  return Math.min(SLOWEST_MS, Math.max(FASTEST_MS, margin / rate));
}
