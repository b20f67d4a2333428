import type { FileKind, FileStatus } from '@caulk/env';

export interface Device {
  id: number;
  type: string;
}

export class Inode {
  readonly number: number;
  readonly kind: FileKind;
  readonly device: Device;
  mode: number;
  uid = 0;
  gid = 0;
  /** A symlink's is its target. */
  content: Buffer = Buffer.alloc(0);
  /** What it takes of the disk beyond its content. */
  bulkBytes = 0;
  changedAtMs = 0;
  writes = 0;
  readonly entries = new Map<string, Inode>();
  readonly watchers = new Set<(name: string) => void>();
  locked = false;
  /** Spares most steps of a walk the look into the mount table. */
  wasMountPoint = false;
  /** A cgroup with a process in it. */
  busy = false;
  /** How much memory that process has now. */
  memoryBytes: () => number = () => 0;
  /** For a file of `/proc`. */
  generate: (() => string) | undefined;
  /** For a link of `/proc/PID/fd`, which leads to a file whatever becomes of its name. */
  leadsTo: Place | undefined;

  constructor(number: number, kind: FileKind, device: Device, mode: number) {
    this.number = number;
    this.kind = kind;
    this.device = device;
    this.mode = mode;
  }

  /** Of a cgroup, with those below it. */
  get memoryInUse(): number {
    let bytes = this.busy ? this.memoryBytes() : 0;
    for (const each of this.entries.values())
      if (each.kind === 'directory') bytes += each.memoryInUse;
    return bytes;
  }

  get status(): FileStatus {
    const { kind, mode, uid, gid, changedAtMs } = this;
    const identity = `${this.device.id} ${this.number}`;
    const stamp = `${identity} ${this.writes}`;
    const size = this.content.length;
    const use = { size, allocatedBytes: size + this.bulkBytes, links: 1, writtenAtMs: changedAtMs };
    return { kind, mode, uid, gid, changedAtMs, identity, stamp, ...use };
  }
}

/** Where a path leads. */
export interface Place {
  /** With no symlink in it. */
  path: string;
  name: string;
  parent: Inode;
  /** Undefined if the directory has no such name. */
  inode: Inode | undefined;
  /** The bind mount that it lies in. */
  bound: string | undefined;
}

const WORDS = {
  ENOENT: 'no such file or directory',
  ENOTDIR: 'not a directory',
  EISDIR: 'illegal operation on a directory',
  EEXIST: 'file already exists',
  ENOTEMPTY: 'directory not empty',
  EBUSY: 'resource busy or locked',
  ELOOP: 'too many symbolic links encountered',
  ENOSPC: 'no space left on device',
  EXDEV: 'cross-device link not permitted',
  EINVAL: 'invalid argument',
  EIO: 'i/o error',
};

export function errno(code: keyof typeof WORDS, path: string): Error {
  return Object.assign(new Error(`${code}: ${WORDS[code]}, '${path}'`), { code });
}
