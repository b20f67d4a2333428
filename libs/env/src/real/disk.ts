import * as fs from 'node:fs';
import * as promised from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import type { Disk, Entry, FileKind } from '../disk.js';
import { hasCode, ignoring } from '../errors.js';
import { syncDirectory, writeFileAtomically } from './atomic-write.js';
import { basics, kindOfMode, LEADS_NOWHERE } from './basics.js';
import { isolate } from './isolated-disk.js';
import { takeLock } from './lock.js';
import { usage } from './usage.js';

function ifPresent<T>(work: Promise<T>): Promise<T | undefined> {
  return ignoring(work, ...LEADS_NOWHERE);
}

function ifPresentNow<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (hasCode(error, ...LEADS_NOWHERE)) return undefined;
    throw error;
  }
}

function entriesOf(found: fs.Dirent[] = []): Entry[] {
  const kindOf = (entry: fs.Dirent): FileKind => {
    if (entry.isFile()) return 'file';
    if (entry.isDirectory()) return 'directory';
    if (entry.isSymbolicLink()) return 'symlink';
    if (entry.isSocket()) return 'socket';
    if (entry.isFIFO()) return 'pipe';
    return entry.isBlockDevice() ? 'block device' : 'character device';
  };
  return found.map((entry) => ({ name: entry.name, kind: kindOf(entry) }));
}

export const disk: Disk = {
  ...basics((name, ...args) => Reflect.apply(promised[name], undefined, args) as Promise<unknown>),

  read: (path) => ifPresent(promised.readFile(path)),
  async readTail(path, maxBytes) {
    const flags = fs.constants.O_RDONLY | fs.constants.O_NONBLOCK;
    const file = await ifPresent(promised.open(path, flags));
    if (!file) return undefined;
    try {
      const { size } = await file.stat();
      const length = Math.min(size, maxBytes);
      const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, size - length);
      return buffer.subarray(0, bytesRead);
    } finally {
      await file.close();
    }
  },
  list: async (directory) =>
    entriesOf(await ifPresent(promised.readdir(directory, { withFileTypes: true }))),
  realPath: (path) => ifPresent(promised.realpath(path)),
  usage,

  async overwrite(path, content) {
    await promised.writeFile(path, content, { flag: 'r+' });
    await promised.truncate(path, Buffer.byteLength(content));
  },
  replace: writeFileAtomically,
  compress: ({ signal }, from, to, mode) =>
    pipeline(
      fs.createReadStream(from),
      createGzip({ level: 1, chunkSize: 64 * 1024 }),
      fs.createWriteStream(to, { mode }),
      { signal },
    ),
  symlink: (target, path) => promised.symlink(target, path),
  rename: (from, to) => promised.rename(from, to),
  async remove(path) {
    const stats = await ifPresent(promised.lstat(path));
    if (stats) await ifPresent((stats.isDirectory() ? promised.rmdir : promised.unlink)(path));
  },
  removeTree: (path) => ifPresent(promised.rm(path, { recursive: true, force: true })),
  sync: syncDirectory,

  watch(scope, directory, listener) {
    const watcher = fs.watch(directory, (_event, name) => {
      if (!scope.aborted) listener(name ?? undefined);
    });
    scope.defer(() => watcher.close(), 'watcher');
    watcher.on('error', () => listener(undefined));
  },
  lock: takeLock,
  isolate,

  now: {
    read: (path) => ifPresentNow(() => fs.readFileSync(path, 'utf8')),
    list: (directory) =>
      entriesOf(ifPresentNow(() => fs.readdirSync(directory, { withFileTypes: true }))),
    kindOf(path) {
      const stats = ifPresentNow(() => fs.lstatSync(path, { throwIfNoEntry: false }));
      return stats && kindOfMode(stats.mode);
    },
    space(path) {
      const { blocks, bavail, bfree, bsize, files, ffree } = fs.statfsSync(path);
      return {
        capacityBytes: blocks * bsize,
        availableBytes: bavail * bsize,
        usedBytes: (blocks - bfree) * bsize,
        inodes: files,
        inodesFree: ffree,
      };
    },
    makeDirectory: (path, mode) => void fs.mkdirSync(path, { recursive: true, mode }),
    remove: (path) => fs.rmSync(path, { force: true }),
  },
};
