import type { Scope } from '@caulk/scope';

export type FileKind =
  'file' | 'directory' | 'symlink' | 'socket' | 'character device' | 'block device' | 'pipe';

export interface Entry {
  name: string;
  kind: FileKind;
}

export interface Access {
  /** The permission bits. The umask has no part in them. */
  mode: number;
  uid?: number | undefined;
  gid?: number | undefined;
}

export interface FileStatus extends Access {
  kind: FileKind;
  size: number;
  /** What it takes of the disk, which for a sparse file is less than its size. */
  allocatedBytes: number;
  /** How many names it has. */
  links: number;
  writtenAtMs: number;
  /** The same for two paths only if they lead to one file. */
  identity: string;
  /** Differs after any write, as far as the file system's clock can tell. */
  stamp: string;
  changedAtMs: number;
}

export interface Space {
  capacityBytes: number;
  /** Less than what is not used, where some is kept for root. */
  availableBytes: number;
  usedBytes: number;
  /** 0 where the file system has no fixed number. */
  inodes: number;
  inodesFree: number;
}

/**
 * The file operations that Caulk needs. A look at a path that leads nowhere gives undefined, or an
 * empty list. Any other failure has Node's `code`, such as `ENOSPC`.
 */
export interface Disk {
  read(path: string): Promise<Buffer | undefined>;
  /** The last bytes. It does not wait for a pipe that has taken the file's place. */
  readTail(path: string, maxBytes: number): Promise<Buffer | undefined>;
  list(directory: string): Promise<Entry[]>;
  /** It follows symlinks. */
  stat(path: string): Promise<FileStatus | undefined>;
  /** Undefined for what is not a symlink. */
  readLink(path: string): Promise<string | undefined>;
  realPath(path: string): Promise<string | undefined>;

  /**
   * What each tree takes of its disk, by another process and without entering a mount. A path that
   * leads nowhere is left out.
   */
  usage(scope: Scope, trees: string[], unit: 'bytes' | 'inodes'): Promise<Map<string, number>>;

  /** In place, and not synced. A new file is private until it has its `access`. */
  write(path: string, content: string | Uint8Array, access?: Access): Promise<void>;
  /** Over the content of a file that exists. Unlike `write`, it never leaves a reader an empty file. */
  overwrite(path: string, content: string): Promise<void>;
  /** After a crash or a power cut the file is whole: the old one, or once this resolves the new. */
  replace(path: string, content: string | Uint8Array, mode?: number): Promise<void>;
  /** Writes the gzip of one file to another. */
  compress(scope: Scope, from: string, to: string, mode: number): Promise<void>;
  /** With its parents. Resolves false if it was there. */
  makeDirectory(path: string, mode?: number): Promise<boolean>;
  symlink(target: string, path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  setAccess(path: string, access: Access): Promise<void>;
  /** A file or an empty directory, if it is there. */
  remove(path: string): Promise<void>;
  /** It deletes through mounts too, so the caller makes sure that there are none. */
  removeTree(path: string): Promise<void>;
  /** Makes the removals and renames in a directory outlast a power cut. */
  sync(directory: string): Promise<void>;

  /** Tells of changes in a directory, by name where it is known. Throws if it cannot watch. */
  watch(scope: Scope, directory: string, listener: (name: string | undefined) => void): void;
  /**
   * Takes a lock that the kernel holds until `scope` closes or the process dies. It is valid across
   * containers that share the file. Resolves false if another holder keeps it for all of `waitMs`.
   */
  lock(scope: Scope, path: string, waitMs?: number): Promise<boolean>;
  /**
   * The disk for paths that a pod chooses, until `scope` closes. One that hangs holds up nobody
   * else, and fails at a deadline. While the work of a `key` cannot be ended, no more is begun.
   */
  isolate(scope: Scope, key: string): IsolatedDisk;

  /** These block, and are for `/proc`, `/sys` and the directories of sockets. */
  readonly now: {
    read(path: string): string | undefined;
    list(directory: string): Entry[];
    /** It does not follow a symlink at the path's end. */
    kindOf(path: string): FileKind | undefined;
    space(path: string): Space;
    makeDirectory(path: string, mode: number): void;
    remove(path: string): void;
  };
}

export interface IsolatedDisk extends Pick<
  Disk,
  'stat' | 'readLink' | 'write' | 'makeDirectory' | 'setAccess'
> {
  /** The `kind` that `stat` would give, at far less cost if nothing else is asked. */
  kindOf(path: string): Promise<FileKind | undefined>;
  readText(path: string): Promise<string>;
  /**
   * Holds on to what `path` names now, without following a symlink at its end. Resolves to a path
   * that leads to that very file, for programs too, whatever becomes of the name.
   */
  pin(path: string): Promise<string | undefined>;
  /**
   * Lets a group read and write a whole tree, as `fsGroup` does, and changes the root last. It goes
   * on past what cannot be changed, and resolves to the first such error's code.
   */
  giveToGroup(path: string, gid: number): Promise<string | undefined>;
}
