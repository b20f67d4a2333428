import { mountAt } from '@caulk/node';
import { messageOf } from '@caulk/scope';
import type { Attempt, Context } from '../context.js';
import type { Grow } from '../expansion.js';

const TIMEOUT_MS = 3_600_000;

function commandFor(fsType: string, device: string, mountPoint: string): string[] {
  if (fsType === 'ext3' || fsType === 'ext4') return ['resize2fs', device];
  if (fsType === 'xfs') return ['xfs_growfs', '-d', mountPoint];
  return fsType === 'btrfs' ? ['btrfs', 'filesystem', 'resize', 'max', mountPoint] : [];
}

/** For a directory or a raw device, whose size is not the node's to change. */
export const nothingToGrow: Grow = () => Promise.resolve(undefined);

/** Makes the file system that is mounted at `staged` fill its device. Nothing is staged for a directory. */
export function growFileSystem(
  { env, stagings }: Context,
  attempt: Attempt,
  staged: string,
  findDevice: () => Promise<string>,
): Grow {
  return async (steps) => {
    const mounted = await mountAt(env.disk, staged);
    if (!mounted) return undefined;
    const device = await findDevice();
    const [program, ...args] = commandFor(mounted.type, device, staged);
    if (!program) {
      const why = `only ext3, ext4, XFS and Btrfs can grow, and it has ${mounted.type}`;
      await steps.fail(why, true);
      return why;
    }
    await steps.begin();
    attempt.awaiting(`${program} of ${device}`);
    try {
      await stagings.inTurn(attempt, staged, () =>
        env.programs.run(attempt.settling, program, args, TIMEOUT_MS),
      );
      return undefined;
    } catch (error) {
      attempt.scope.throwIfAborted();
      await steps.fail(messageOf(error), false);
      throw error;
    }
  };
}
