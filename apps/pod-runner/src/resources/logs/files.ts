import { createReadStream, createWriteStream } from 'node:fs';
import { rename, rm, unlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { hasCode, namesIn } from '../../host/system/files.js';

const ROTATED = /\.(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)(\.gz)?$/;
const LOG_MODE = 0o640;

export function isMissing(error: unknown): boolean {
  return hasCode(error, 'ENOENT');
}

/** Every `<log>.<suffix>` beside a log, oldest first. */
export async function siblingsOf(logPath: string): Promise<string[]> {
  const directory = dirname(logPath);
  const prefix = `${basename(logPath)}.`;
  const names = (await namesIn(directory)).filter((name) => name.startsWith(prefix));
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
export async function compress(path: string, signal: AbortSignal): Promise<void> {
  const temporary = `${path}.tmp`;
  try {
    await pipeline(
      createReadStream(path),
      createGzip({ level: 1, chunkSize: 64 * 1024 }),
      createWriteStream(temporary, { mode: LOG_MODE }),
      { signal },
    );
    await rename(temporary, `${path}.gz`);
    await unlink(path);
  } catch (error) {
    await rm(temporary, { force: true });
    if (!isMissing(error)) throw error;
    await rm(`${path}.gz`, { force: true });
  }
}

/** Removes a container's live log and all of its rotated ones. */
export async function removeContainerLogs(logPath: string): Promise<void> {
  await rm(logPath, { force: true });
  // Again until none is left, as a rotation may be renaming one.
  for (let left = await siblingsOf(logPath); left.length > 0; left = await siblingsOf(logPath)) {
    await Promise.all([logPath, ...left].map((path) => rm(path, { force: true })));
  }
}
