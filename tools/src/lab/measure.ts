import { setImmediate as nextTurn } from 'node:timers/promises';

/** How often to repeat: `full` times with CAULK_TEST_FULL=1, and otherwise a tenth of that. */
export function rounds(full: number): number {
  return process.env.CAULK_TEST_FULL === '1' ? full : Math.ceil(full / 10);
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
