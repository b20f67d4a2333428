import { join } from 'node:path';
import { hasCode, ignoring } from '@caulk/env';
import { quote } from '@caulk/plugin-client';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import type { Attempt, Context } from '../context.js';

/** Reading or checking a large disk takes hours. */
const LONG_TIMEOUT_MS = 24 * 3_600_000;
const NO_SIGNATURE = '2';
const DIFFERENT = '1';
const FSCK_GAVE_UP = '4';

/** A format that has begun. What one that is cut short leaves on the device is nobody's data. */
const FORMAT_RECORD = {
  version: 1,
  parse: (data: unknown) => z.object({ device: z.string() }).parse(data),
};

/** The kubelet's flags. */
function flagsOf(fsType: string): string[] {
  if (fsType === 'ext4' || fsType === 'ext3') return ['-F', '-m0'];
  return fsType === 'xfs' ? ['-f'] : [];
}

/** Leaves a device with a file system that can be mounted. It formats only one that is all zeros. */
export async function ensureFileSystem(
  { env, service }: Context,
  attempt: Attempt,
  device: string,
  fsType: string,
): Promise<void> {
  const { scope, settling, wish } = attempt;
  const { programs } = env;
  if (!/^\w+$/.test(fsType)) throw new Error(`${quote(fsType)} is not a file system's type`);
  const file = join(service.stateDir, `formatting-${wish.volume.name}.json`);
  const begun = new StateFile(env, file, FORMAT_RECORD);
  const found = await ignoring(
    programs.run(scope, 'blkid', ['-p', '-o', 'export', device]),
    NO_SIGNATURE,
  );

  if (found !== undefined) {
    await begun.remove();
    if (!/^TYPE=/m.test(found)) throw new Error(`${device} has partitions: name one of them`);
    if (wish.readOnly) return;
    attempt.awaiting(`fsck of ${device}`);
    await programs
      .run(settling, 'fsck', ['-a', device], LONG_TIMEOUT_MS)
      .catch((error: unknown) => {
        // Any other outcome leaves the verdict to the mount.
        if (hasCode(error, FSCK_GAVE_UP)) throw error;
      });
    return;
  }

  if (wish.readOnly) throw new Error(`${device} has no file system, and the volume is read-only`);
  if ((await begun.readUnlessDamaged(() => undefined))?.device !== device) {
    attempt.awaiting(`a check that ${device} is blank`);
    const bytes = (await programs.run(scope, 'blockdev', ['--getsize64', device])).trim();
    const comparing = programs.run(
      scope,
      'cmp',
      ['-s', '-n', bytes, device, '/dev/zero'],
      LONG_TIMEOUT_MS,
    );
    if ((await ignoring(comparing, DIFFERENT)) === undefined) {
      throw new Error(
        `${device} has data but no file system, so it is not formatted: if the data is of no use, run mkfs.${fsType} on it`,
      );
    }
    await begun.write({ device });
  }
  attempt.awaiting(`mkfs.${fsType} of ${device}`);
  try {
    await programs.run(settling, `mkfs.${fsType}`, [...flagsOf(fsType), device], LONG_TIMEOUT_MS);
  } finally {
    // Only the agent's end leaves the record, or it could come to excuse somebody's data.
    if (!settling.aborted) await begun.remove();
  }
}
