import { setImmediate as nextTurn } from 'node:timers/promises';

/** Whether this is `npm run test:full`, which also has the long repeats of other tests. */
export function isFullRun(): boolean {
  return process.env.CAULK_TEST_FULL === '1';
}

/** How often to repeat: `full` times in a full run, and otherwise `quick` times. */
export function rounds(full: number, quick = Math.ceil(full / 10)): number {
  return isFullRun() ? full : quick;
}

/** The bytes in use on the heap once garbage is gone. */
export async function heapAfterGc(): Promise<number> {
  if (!globalThis.gc) throw new Error('heapAfterGc needs node --expose-gc');
  // Finalizers run between turns, and what they release goes in the next collection.
  for (let pass = 0; pass < 3; pass++) {
    await nextTurn();
    globalThis.gc();
  }
  return process.memoryUsage().heapUsed;
}
