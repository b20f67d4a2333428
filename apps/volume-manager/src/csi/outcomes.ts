import type { Disk } from '@caulk/env';
import { status } from '@caulk/grpc';
import { mountsWithin } from '@caulk/node';
import { DriverError } from './drivers.js';

/**
 * What was written for a first call goes again if the driver says that the call did nothing, since
 * it might refuse the undo too. Once any call may have succeeded, only an undo removes it.
 */
export async function forgettingRefusal(
  isFirst: boolean,
  call: Promise<unknown>,
  forget: () => Promise<void>,
): Promise<void> {
  try {
    await call;
  } catch (error) {
    const didNothing = error instanceof DriverError && error.finalCode !== undefined;
    // This fails if something is mounted after all, and then the record rightly stays.
    if (isFirst && didNothing) await forget().catch(() => undefined);
    throw error;
  }
}

/** A driver may not know a volume that an earlier undo has ended, whose answer was lost. */
export async function undoing(disk: Disk, path: string, call: Promise<unknown>): Promise<void> {
  try {
    await call;
  } catch (error) {
    const isUnknown = error instanceof DriverError && error.finalCode === status.NOT_FOUND;
    if (!isUnknown || (await mountsWithin(disk, path)).length > 0) throw error;
  }
}
