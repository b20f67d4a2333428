import { basename, dirname, join } from 'node:path';
import { type Disk, hasCode } from '@caulk/env';
import type { Scope } from '@caulk/scope';

const ROTATED = /\.(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)(\.gz)?$/;
const LOG_MODE = 0o640;

/** Every `<log>.<suffix>` beside a log, oldest first. */
export async function siblingsOf(disk: Disk, logPath: string): Promise<string[]> {
  const directory = dirname(logPath);
  const prefix = `${basename(logPath)}.`;
  const names = (await disk.list(directory))
    .map(({ name }) => name)
    .filter((name) => name.startsWith(prefix));
  return names.sort().map((name) => join(directory, name));
}

export interface RotationPlan {
  remove: string[];
  /** The live file's new name. */
  rotateTo: string;
  compress: string[];
}

/** After it there are at most `maxFiles`, and all but the newest two are compressed. */
export function planRotation(
  logPath: string,
  siblings: string[],
  maxFiles: number,
  nowMs: number,
): RotationPlan {
  const all = new Set(siblings);
  // A crash while compressing leaves a temporary file, or a file beside its compressed copy.
  const debris = siblings.filter((path) => path.endsWith('.tmp') || all.has(`${path}.gz`));
  const rotated = siblings.filter((path) => ROTATED.test(path) && !all.has(`${path}.gz`));
  const excess = Math.max(0, rotated.length - (maxFiles - 2));
  // Names must sort by age, even with two rotations in a second or a clock that went back.
  const afterNewest = timeOf(rotated.at(-1) ?? '') + 1000;
  const stamp = new Date(afterNewest > nowMs ? afterNewest : nowMs).toISOString();
  return {
    remove: [...debris, ...rotated.slice(0, excess)],
    rotateTo: `${logPath}.${stamp.slice(0, 19).replace(/[-:]/g, '').replace('T', '-')}`,
    compress: rotated.slice(excess).filter((path) => !path.endsWith('.gz')),
  };
}

function timeOf(path: string): number {
  const match = ROTATED.exec(path);
  return match ? Date.parse(match[0].replace(ROTATED, '$1-$2-$3T$4:$5:$6Z')) : NaN;
}

/** Replaces a file by `<path>.gz`. If the file is removed meanwhile, nothing is left. */
export async function compress(scope: Scope, disk: Disk, path: string): Promise<void> {
  const temporary = `${path}.tmp`;
  try {
    await disk.compress(scope, path, temporary, LOG_MODE);
    await disk.rename(temporary, `${path}.gz`);
    // It fails if the file has gone, and then its copy must go too.
    await disk.rename(path, temporary);
    await disk.remove(temporary);
  } catch (error) {
    await disk.remove(temporary);
    if (!hasCode(error, 'ENOENT')) throw error;
    await disk.remove(`${path}.gz`);
  }
}

/** Removes a container's live log and all of its rotated ones. */
export async function removeContainerLogs(disk: Disk, logPath: string): Promise<void> {
  await disk.remove(logPath);
  // Again until none is left, as a rotation may be renaming one.
  for (
    let left = await siblingsOf(disk, logPath);
    left.length > 0;
    left = await siblingsOf(disk, logPath)
  ) {
    await Promise.all([logPath, ...left].map((path) => disk.remove(path)));
  }
}
