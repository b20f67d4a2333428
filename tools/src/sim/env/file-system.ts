import { dirname, join, relative } from 'node:path';
import { type FileKind, isWithin } from '@caulk/env';
import { type Device, errno, Inode, type Place } from './inode.js';
import { Journal } from './journal.js';
import type { Kernel } from './kernel.js';

const MAX_SYMLINKS = 40;
const CGROUP_FILES = {
  'cgroup.controllers': 'cpu cpuset memory pids hugetlb\n',
  ...Object.fromEntries(
    'cgroup.subtree_control cgroup.procs cpu.weight cpu.max memory.max memory.stat pids.max'
      .split(' ')
      .map((name) => [name, '']),
  ),
};

export interface Mount {
  path: string;
  root: Inode;
  bind: boolean;
  /** Where `root` lies in its file system. */
  within: string;
}

export interface Mountable {
  root: Inode;
  formatted: boolean;
}

/** Files, directories and mounts. Its operations are instant, and fail with Node's codes. */
export class FileSystem {
  /** Rises with each change. */
  version = 0;
  /** Rises with each mount and unmount. */
  mountVersion = 0;
  /** What the disk has run out of. */
  outOf: 'blocks' | 'inodes' | undefined;
  /** A call that goes to the file server never returns. */
  fileServerHangs = false;
  /** Counts the walks that have gone to the file server. */
  fileServerVisits = 0;
  losesEvents = false;
  /** The file systems that `mount` can name, by their device or export. */
  readonly mountable = new Map<string, Mountable>();
  readonly journal: Journal;
  readonly #kernel: Kernel;
  readonly #disk: Device = { id: 1, type: 'ext4' };
  readonly #root: Inode;
  /** By mount point, the topmost last. */
  readonly #mounts = new Map<string, Mount[]>();
  #numbers = 1;

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
    this.journal = new Journal(kernel);
    this.#root = this.#newInode('directory', this.#disk, 0o755);
  }

  get mounts(): Mount[] {
    const top = { path: '/', root: this.#root, bind: false, within: '/' };
    return [top, ...[...this.#mounts.values()].flat()];
  }

  /** Throws unless the path's directory is there. */
  locate(path: string, followLast = true): Place {
    const place = this.#follow(path, followLast);
    if (typeof place === 'string') throw errno(place, path);
    return place;
  }

  #follow(path: string, followLast: boolean): Place | 'ENOENT' | 'ENOTDIR' {
    const top = { path: '', name: '', parent: this.#root, inode: this.#root, bound: undefined };
    const rest = path.split('/').filter(Boolean).reverse();
    let place: Place = top;
    let links = 0;
    for (let name = rest.pop(); name !== undefined; name = rest.pop()) {
      const parent = place.inode;
      if (parent?.kind !== 'directory') return parent ? 'ENOTDIR' : 'ENOENT';
      if (name === '.') continue;
      if (name === '..') {
        place = this.locate(dirname(place.path || '/'));
        continue;
      }
      const at = `${place.path}/${name}`;
      const entry = parent.entries.get(name);
      const mount = entry?.wasMountPoint ? this.#mounts.get(at)?.at(-1) : undefined;
      const inode = mount?.root ?? entry;
      if (inode?.device.type === 'nfs') this.fileServerVisits++;
      if (inode?.kind !== 'symlink' || (rest.length === 0 && !followLast)) {
        const bound = mount && (mount.bind ? at : undefined);
        place = { path: at, name, parent, inode, bound: mount ? bound : place.bound };
      } else if (inode.leadsTo) {
        place = inode.leadsTo;
      } else {
        if (++links > MAX_SYMLINKS) throw errno('ELOOP', path);
        const target = inode.content.toString();
        if (target.startsWith('/')) place = top;
        rest.push(...target.split('/').filter(Boolean).reverse());
      }
    }
    return place;
  }

  /** Undefined if the path leads nowhere. */
  find(path: string, followLast = true): Inode | undefined {
    const place = this.#follow(path, followLast);
    return typeof place === 'string' ? undefined : place.inode;
  }

  read(path: string): Buffer | undefined {
    const inode = this.find(path);
    if (inode?.kind === 'directory') throw errno('EISDIR', path);
    return inode && Buffer.from(inode.generate?.() ?? inode.content);
  }

  /** Every path below a directory, with no look into a mount. */
  *walk(directory: string, inode = this.find(directory)): Generator<string> {
    for (const [name, child] of inode?.entries ?? []) {
      const path = `${directory}/${name}`;
      if (child.kind === 'directory' || child.device.type !== 'cgroup2') yield path;
      yield* this.walk(path, child);
    }
  }

  create(path: string, kind: FileKind, mode: number, content = ''): Inode {
    const place = this.locate(path, false);
    if (place.inode) throw errno('EEXIST', path);
    const { device } = place.parent;
    const full = this.outOf === 'inodes' || (this.outOf === 'blocks' && kind === 'directory');
    if (full && device === this.#disk) throw errno('ENOSPC', path);
    const inode = this.#newInode(kind, device, mode);
    inode.content = Buffer.from(content);
    this.#link(place, inode);
    return inode;
  }

  /** With its parents. False if it was there. */
  makeDirectory(path: string, mode = 0o755): boolean {
    const inode = this.find(path);
    if (inode?.kind === 'directory') return false;
    if (!inode) this.makeDirectory(dirname(path), mode);
    this.create(path, 'directory', mode);
    return true;
  }

  /** In place. On a full disk that leaves the file empty. */
  write(path: string, content: string | Uint8Array, mode = 0o600): Inode {
    const place = this.locate(path);
    const inode = place.inode ?? this.create(place.path, 'file', mode);
    if (inode.kind === 'directory') throw errno('EISDIR', path);
    const onDisk = inode.device === this.#disk;
    const fits = !onDisk || this.outOf !== 'blocks' || content.length === 0;
    if (onDisk) this.journal.noteWrite(inode);
    inode.content = Buffer.from(fits ? content : '');
    this.touch(place, inode);
    this.#kernel.events.emit('written', path, inode);
    if (!fits) throw errno('ENOSPC', path);
    return inode;
  }

  /** A synced write with its directories, for the world's own files. */
  put(path: string, content: string): Inode {
    return this.withRoom(() => {
      this.makeDirectory(dirname(path));
      const inode = this.write(path, content, 0o644);
      this.journal.sync(inode);
      return inode;
    });
  }

  /** For work that a full disk is not meant to stop. */
  withRoom<T>(work: () => T): T {
    const { outOf } = this;
    this.outOf = undefined;
    try {
      return work();
    } finally {
      this.outOf = outOf;
    }
  }

  touch({ parent, name }: Place, inode: Inode): void {
    inode.writes++;
    inode.changedAtMs = this.#kernel.wallTime;
    this.#changed(parent, name);
  }

  rename(from: string, to: string): void {
    const [source, target] = [this.locate(from, false), this.locate(to, false)];
    const { inode } = source;
    if (!inode) throw errno('ENOENT', from);
    if (inode === target.inode) return;
    if (source.parent.device !== target.parent.device) throw errno('EXDEV', from);
    if (this.#mounts.has(source.path) || this.#mounts.has(target.path)) throw errno('EBUSY', from);
    if (target.inode?.kind === 'directory' && inode.kind !== 'directory') throw errno('EISDIR', to);
    if (target.inode?.entries.size) throw errno('ENOTEMPTY', to);
    source.parent.entries.delete(source.name);
    this.#changed(source.parent, source.name);
    this.#link(target, inode, () => source.parent.entries.set(source.name, inode));
  }

  /** A file or an empty directory, if it is there. */
  remove(path: string): void {
    if (!this.find(path, false)) return;
    const place = this.locate(path, false);
    const { inode, bound } = place;
    if (!inode) return;
    if (this.#mounts.has(place.path) || inode.busy) throw errno('EBUSY', path);
    if (inode.device.type === 'cgroup2') {
      const kinds = [...inode.entries.values()].map(({ kind }) => kind);
      if (kinds.includes('directory')) throw errno('EBUSY', path);
    } else if (inode.entries.size > 0) {
      throw errno('ENOTEMPTY', path);
    }
    if (bound) this.#kernel.events.emit('deletedThroughMount', path, bound);
    this.#link(place, undefined);
    this.#changed(inode, place.name);
  }

  removeTree(path: string): void {
    const inode = this.find(path, false);
    if (!inode) return;
    const real = this.locate(path, false).path;
    if (this.#mounts.has(real)) this.#kernel.events.emit('deletedThroughMount', path, real);
    for (const name of [...inode.entries.keys()]) this.removeTree(`${path}/${name}`);
    this.remove(path);
  }

  /** Its top directory. */
  newFileSystem(type: string): Inode {
    return this.#newInode('directory', { id: ++this.#numbers, type }, 0o755);
  }

  mount(path: string, type: string): void {
    this.mountRoot(path, this.newFileSystem(type));
  }

  mountRoot(path: string, root: Inode): void {
    this.#attach(path, { root, bind: false, within: '/' });
  }

  bind(source: string, path: string): void {
    const { inode: root, path: real } = this.locate(source);
    if (!root) throw errno('ENOENT', source);
    const [outer] = this.mounts
      .filter((each) => isWithin(each.path, real))
      .sort((a, b) => a.path.length - b.path.length)
      .reverse();
    const within = join(outer?.within ?? '/', relative(outer?.path ?? '/', real));
    this.#attach(path, { root, bind: true, within });
  }

  /** The top mount there, and with `lazy` those inside it. */
  unmount(path: string, lazy: boolean): void {
    const real = this.locate(path).path;
    const stack = this.#mounts.get(real);
    if (!stack) throw errno('EINVAL', path);
    const inner = [...this.#mounts.keys()].filter((at) => at !== real && isWithin(real, at));
    if (inner.length > 0 && !lazy) throw errno('EBUSY', path);
    for (const at of inner) this.#mounts.delete(at);
    stack.pop();
    if (stack.length === 0) this.#mounts.delete(real);
    this.mountVersion++;
    this.version++;
  }

  cutPower(): void {
    this.#mounts.clear();
    this.journal.loseUnsynced();
    this.version++;
  }

  #attach(path: string, mount: Omit<Mount, 'path'>): void {
    const { root } = mount;
    const { inode, path: real } = this.locate(path);
    if (!inode) throw errno('ENOENT', path);
    if ((inode.kind === 'directory') !== (root.kind === 'directory')) throw errno('ENOTDIR', path);
    inode.wasMountPoint = true;
    this.#mounts.set(real, [...(this.#mounts.get(real) ?? []), { path: real, ...mount }]);
    this.mountVersion++;
    this.version++;
  }

  #newInode(kind: FileKind, device: Device, mode: number): Inode {
    const inode = new Inode(++this.#numbers, kind, device, mode);
    inode.changedAtMs = this.#kernel.wallTime;
    if (kind !== 'directory' || device.type !== 'cgroup2') return inode;
    for (const [name, content] of Object.entries(CGROUP_FILES)) {
      const file = this.#newInode('file', device, 0o644);
      file.content = Buffer.from(content);
      if (name === 'memory.stat') file.generate = () => `anon ${inode.memoryInUse}\n`;
      inode.entries.set(name, file);
    }
    return inode;
  }

  #link(
    { path, parent, name, inode: before }: Place,
    inode: Inode | undefined,
    undoMore?: () => void,
  ): void {
    const set = (to: Inode | undefined): unknown =>
      to ? parent.entries.set(name, to) : parent.entries.delete(name);
    set(inode);
    if (before) this.#kernel.events.emit('unlinked', path, before);
    if (parent.device === this.#disk) {
      this.journal.noteChange(() => {
        set(before);
        undoMore?.();
      });
    }
    this.#changed(parent, name);
  }

  #changed({ watchers }: Inode, name: string): void {
    this.version++;
    if (!this.losesEvents) for (const watcher of watchers) watcher(name);
  }
}
