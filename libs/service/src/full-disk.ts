import { hasCode } from '@caulk/env';
import { messageOf, retry, type Scope } from '@caulk/scope';
import type { Service } from './service.js';

const BACKOFF = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** Whether the error, or one that caused it, is for want of blocks, inodes or quota. */
export function isDiskFull(error: unknown): boolean {
  if (hasCode(error, 'ENOSPC', 'EDQUOT')) return true;
  return error instanceof Error && isDiskFull(error.cause);
}

/**
 * Makes something that the service can start without. If the disk is full, this resolves all the
 * same, and `caulk status` names `what` until it has been made in the background.
 */
export async function makeOnceThereIsRoom(
  service: Pick<Service, 'scope' | 'log' | 'addProblems'>,
  what: string,
  make: () => unknown,
): Promise<void> {
  let problem = '';
  const onFailure = (error: unknown): void => {
    const mend = isDiskFull(error) ? ': make room on that disk' : '';
    problem = `cannot make ${what} yet (${messageOf(error)})${mend}`;
  };
  try {
    await make();
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    onFailure(error);
    service.log.warn(problem);
    service.scope.task('wait-for-room', what, async (task: Scope) => {
      service.addProblems(task, () => [problem]);
      await retry(task, { ...BACKOFF, onFailure }, async () => await make());
      service.log.info(`made ${what}`);
    });
  }
}
