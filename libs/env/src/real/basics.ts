import { type BigIntStats, constants } from 'node:fs';
import type { Disk, FileKind, FileStatus } from '../disk.js';
import { ignoring } from '../errors.js';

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
  return {
    setAccess,
    async stat(path) {
      const stats = await ignoring(call('stat', path, { bigint: true }), ...LEADS_NOWHERE);
      return stats ? statusOf(stats as BigIntStats) : undefined;
    },
    readLink: (path) =>
      ignoring(call('readlink', path) as Promise<string>, 'EINVAL', ...LEADS_NOWHERE),
    async write(path, content, access) {
      await call('writeFile', path, content, { mode: 0o600 });
      if (access) await setAccess(path, access);
    },
    makeDirectory: async (path, mode = 0o755) =>
      (await call('mkdir', path, { recursive: true, mode })) !== undefined,
  };
}
