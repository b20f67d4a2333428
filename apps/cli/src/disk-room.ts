import { statfs } from 'node:fs/promises';

/** A file system refuses writes a little before its counts are zero. */
const MIN_BYTES = 4 * 1024 * 1024;
const MIN_SHARE = 0.05;
const MIN_INODES = 16;

/** What the disk that holds `path` has run out of, if anything. */
export async function shortageOf(path: string): Promise<'space' | 'inodes' | undefined> {
  const { bsize, blocks, bavail, files, ffree } = await statfs(path);
  if (bavail < Math.min(MIN_BYTES / bsize, blocks * MIN_SHARE)) return 'space';
  // Some, such as Btrfs, do not count inodes.
  return files > 0 && ffree < MIN_INODES ? 'inodes' : undefined;
}
