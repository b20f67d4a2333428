import { type BigIntStats, constants } from 'node:fs';
import { dirname } from 'node:path';
import type { Disk, FileKind, FileStatus } from '../disk.js';
import { hasCode, ignoring } from '../errors.js';

export const LEADS_NOWHERE = ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'];

const KINDS = new Map<number, FileKind>([
  [constants.S_IFREG, 'file'],
  [constants.S_IFDIR, 'directory'],
  [constants.S_IFLNK, 'symlink'],
  [constants.S_IFSOCK, 'socket'],
  [constants.S_IFCHR, 'character device'],
  [constants.S_IFBLK, 'block device'],
]);

/** Calls the function of that name in `node:fs`, in this process or another. */
export type Call = (
  name: 'stat' | 'readlink' | 'writeFile' | 'mkdir' | 'chown' | 'chmod',
  ...args: [path: string, ...rest: unknown[]]
) => Promise<unknown>;

export function kindOfMode(mode: number): FileKind {
  return KINDS.get(mode & constants.S_IFMT) ?? 'pipe';
}

function statusOf(stats: BigIntStats): FileStatus {
  const { dev, ino, size, mtimeNs, ctimeNs } = stats;
  return {
    kind: kindOfMode(Number(stats.mode)),
    mode: Number(stats.mode) & 0o7777,
    uid: Number(stats.uid),
    gid: Number(stats.gid),
    size: Number(size),
    allocatedBytes: Number(stats.blocks) * 512,
    links: Number(stats.nlink),
    writtenAtMs: Number(mtimeNs) / 1e6,
    identity: [dev, ino].join(' '),
    stamp: [dev, ino, size, mtimeNs, ctimeNs].join(' '),
    changedAtMs: Number(ctimeNs) / 1e6,
  };
}

/** The operations that the isolated disk has too. */
export function basics(
  call: Call,
): Pick<Disk, 'stat' | 'readLink' | 'write' | 'makeDirectory' | 'setAccess'> {
  const setAccess: Disk['setAccess'] = async (path, { mode, uid = -1, gid = -1 }) => {
    // First, as it clears the set-ID bits.
    if (uid !== -1 || gid !== -1) await call('chown', path, uid, gid);
    await call('chmod', path, mode);
  };
  const stat: Disk['stat'] = async (path) => {
    const stats = await ignoring(call('stat', path, { bigint: true }), ...LEADS_NOWHERE);
    return stats ? statusOf(stats as BigIntStats) : undefined;
  };
  // Node's recursive one never returns where a parent is there but takes no entry, as in /proc.
  const makeDirectory = async (
    path: string,
    mode = 0o755,
    withParents = true,
  ): Promise<boolean> => {
    try {
      await call('mkdir', path, mode);
      return true;
    } catch (error) {
      if (hasCode(error, 'EEXIST') && (await stat(path))?.kind === 'directory') return false;
      if (!withParents || !hasCode(error, 'ENOENT') || dirname(path) === path) throw error;
      await makeDirectory(dirname(path), mode);
      return makeDirectory(path, mode, false);
    }
  };
  return {
    setAccess,
    stat,
    makeDirectory,
    readLink: (path) =>
      ignoring(call('readlink', path) as Promise<string>, 'EINVAL', ...LEADS_NOWHERE),
    async write(path, content, access) {
      await call('writeFile', path, content, { mode: 0o600 });
      if (access) await setAccess(path, access);
    },
  };
}
