import { basename, dirname, join } from 'node:path';
import { type Disk, type Entry, hasCode, type IsolatedDisk } from '@caulk/env';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import type { FileSystem } from './file-system.js';
import { errno, type Inode } from './inode.js';
import type { Process } from './process.js';

const CAPACITY_BYTES = 100 * 1024 ** 3;
const INODES = 6_000_000;
const WALK_MS = 20;
const LOCK_POLL_MS = 50;
/** The real one's. */
const ISOLATED = { startMs: 30, timeoutMs: 10_000 };

type Perform = <T>(name: string, path: string, effect: () => T) => Promise<T>;
type Basics = Omit<IsolatedDisk, 'kindOf' | 'pin' | 'giveToGroup' | 'readText'>;

export function diskOf(process: Process): Disk {
  const { files, random, events, trace } = process.kernel;
  const shared = <T>(path: string, effect: () => T): T => {
    const visits = files.fileServerVisits;
    try {
      return effect();
    } finally {
      if (files.fileServerVisits > visits) events.emit('sharedThreadRisked', process.name, path);
    }
  };
  const perform: Perform = (name, path, effect) =>
    process.perform(
      () => random.latency(process.kernel.diskLatencyMs),
      () => {
        trace.detail?.(process.name, `${name} ${path}`);
        return shared(path, effect);
      },
    );
  return {
    ...basics(files, perform),
    read: (path) => perform('read', path, () => files.read(path)),
    readTail: (path, maxBytes) =>
      perform('read', path, () => files.read(path)?.subarray(-maxBytes)),
    list: (path) => perform('list', path, () => list(files, path)),
    realPath: (path) =>
      perform('realPath', path, () => files.find(path) && (files.locate(path).path || '/')),
    async usage(scope, trees, unit) {
      await scope.sleep(random.latency(WALK_MS));
      const sumOf = (inode: Inode): number =>
        [...inode.entries.values()].reduce(
          (sum, each) => sum + sumOf(each),
          unit === 'bytes' ? inode.status.allocatedBytes : 1,
        );
      return new Map(
        trees.flatMap((tree) => {
          const inode = files.find(tree);
          return inode ? [[tree, sumOf(inode)]] : [];
        }),
      );
    },
    async replace(path, content, mode) {
      const temporary = join(dirname(path), `.${basename(path)}.${random.hex(8)}.tmp`);
      try {
        const inode = await perform('write', temporary, () =>
          files.write(temporary, content, mode),
        );
        await perform('sync', temporary, () => files.journal.sync(inode));
        await perform('replace', path, () => files.rename(temporary, path));
      } catch (error) {
        await perform('remove', temporary, () => files.remove(temporary));
        throw error;
      }
      await perform('sync', dirname(path), () => files.journal.sync());
    },
    overwrite: (path, content) => perform('write', path, () => void files.write(path, content)),
    compress: (_scope, from, to, mode) =>
      perform('compress', from, () => {
        if (!files.find(from)) throw errno('ENOENT', from);
        files.write(to, 'gzip', mode);
      }),
    symlink: (target, path) =>
      perform('symlink', path, () => void files.create(path, 'symlink', 0o777, target)),
    rename: (from, to) => perform('rename', from, () => files.rename(from, to)),
    remove: (path) => perform('remove', path, () => files.remove(path)),
    removeTree: (path) => perform('removeTree', path, () => files.removeTree(path)),
    sync: (path) =>
      perform('sync', path, () => {
        if (!files.find(path)) throw errno('ENOENT', path);
        files.journal.sync();
      }),
    watch(scope, directory, listener) {
      const inode = shared(directory, () => files.find(directory));
      if (!inode) throw errno('ENOENT', directory);
      const watcher = (name: string): void =>
        process.after(random.latency(0.5), () => {
          if (!scope.aborted) listener(name);
        });
      inode.watchers.add(watcher);
      process.hold(scope, 'watcher', () => inode.watchers.delete(watcher));
    },
    async lock(scope, path, waitMs = 0) {
      const take = (): boolean => {
        scope.throwIfAborted();
        const inode = files.find(path) ?? files.create(path, 'file', 0o600);
        if (inode.locked) return false;
        inode.locked = true;
        process.hold(scope.child('lock', path), 'file', () => (inode.locked = false));
        return true;
      };
      for (let leftMs = waitMs; !(await perform('lock', path, take)); leftMs -= LOCK_POLL_MS) {
        if (leftMs <= 0) return false;
        await scope.sleep(LOCK_POLL_MS);
      }
      return true;
    },
    isolate: (scope) => isolate(process, scope),
    now: {
      read: (path) => shared(path, () => files.read(path)?.toString()),
      list: (path) => shared(path, () => list(files, path)),
      kindOf: (path) => shared(path, () => files.find(path, false)?.kind),
      space(path) {
        if (!files.find(path)) throw errno('ENOENT', path);
        const availableBytes = files.outOf === 'blocks' ? 0 : CAPACITY_BYTES / 2;
        const inodesFree = files.outOf === 'inodes' ? 0 : INODES / 2;
        const usedBytes = CAPACITY_BYTES - availableBytes;
        return {
          capacityBytes: CAPACITY_BYTES,
          availableBytes,
          usedBytes,
          inodes: INODES,
          inodesFree,
        };
      },
      makeDirectory(path, mode) {
        if (process.alive) files.makeDirectory(path, mode);
      },
      remove(path) {
        if (process.alive) files.remove(path);
      },
    },
  };
}

function list(files: FileSystem, path: string): Entry[] {
  const entries = [...(files.find(path)?.entries ?? [])];
  return entries
    .map(([name, { kind }]) => ({ name, kind }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

function basics(files: FileSystem, perform: Perform): Basics {
  const setAccess: Basics['setAccess'] = (path, { mode, uid, gid }) =>
    perform('setAccess', path, () => {
      const place = files.locate(path);
      const { inode } = place;
      if (!inode) throw errno('ENOENT', path);
      Object.assign(inode, { mode, uid: uid ?? inode.uid, gid: gid ?? inode.gid });
      files.touch(place, inode);
    });
  return {
    setAccess,
    stat: (path) => perform('stat', path, () => files.find(path)?.status),
    readLink: (path) =>
      perform('readLink', path, () => {
        const inode = files.find(path, false);
        return inode?.kind === 'symlink' ? inode.content.toString() : undefined;
      }),
    async write(path, content, access) {
      await perform('write', path, () => files.write(path, content));
      if (access) await setAccess(path, access);
    },
    makeDirectory: (path, mode) =>
      perform('makeDirectory', path, () => files.makeDirectory(path, mode)),
  };
}

/** Whether a call on this path would wait for a file server that does not answer. */
export function wouldHang(files: FileSystem, path: string): boolean {
  const visits = files.fileServerVisits;
  try {
    if (files.fileServerHangs) files.find(path);
  } catch (error) {
    if (!hasCode(error, 'ELOOP')) throw error;
  }
  return files.fileServerVisits > visits;
}

function isolate(process: Process, scope: Scope): IsolatedDisk {
  const { files, random, trace } = process.kernel;
  let started: Promise<void> | undefined;
  let silence: Error | undefined;
  const perform: Perform = async (name, path, effect) => {
    await (started ??= scope.sleep(random.latency(ISOLATED.startMs)));
    for (let waitedMs = 0; !silence && wouldHang(files, path); waitedMs += 1_000) {
      if (waitedMs < ISOLATED.timeoutMs) await scope.sleep(1_000);
      else silence = new Error(`${path} does not answer: mend its file server, or unmount it`);
    }
    if (silence) throw silence;
    const done = process.perform(
      () => random.latency(process.kernel.diskLatencyMs),
      () => {
        scope.throwIfAborted();
        trace.detail?.(process.name, `isolated ${name} ${path}`);
        return effect();
      },
    );
    return scope.wait(done, NO_DEADLINE);
  };
  return {
    ...basics(files, perform),
    kindOf: (path) => perform('kindOf', path, () => files.find(path)?.kind),
    readText: (path) => perform('read', path, () => files.read(path)?.toString() ?? ''),
    giveToGroup: (path) =>
      perform('giveToGroup', path, () => (files.find(path) ? undefined : 'ENOENT')),
    pin: (path) =>
      perform('pin', path, () => {
        const inode = files.find(path, false);
        if (!inode) return undefined;
        if (inode.kind === 'symlink') throw new Error('it changed while it was opened');
        const pinned = `/proc/1/fd/${files.version}`;
        files.makeDirectory(dirname(pinned));
        files.create(pinned, 'symlink', 0o700, path).leadsTo = files.locate(path, false);
        process.hold(scope, 'process', () => files.remove(pinned));
        return pinned;
      }),
  };
}
