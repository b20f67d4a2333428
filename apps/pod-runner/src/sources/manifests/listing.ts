import { type BigIntStats, constants } from 'node:fs';
import { open, readdir, readlink, realpath, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { fileRole, MAX_MANIFEST_BYTES, TOO_LARGE } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import type { Watches } from './watches.js';

const MAX_LINK_HOPS = 40;

/** A file's `stamp` differs after any write. */
export type Listed = { stamp: string; changedAtMs: number } | { failure: string };

export interface Listing {
  /** False if the path does not exist, which means that there are no pods. */
  exists: boolean;
  files: Map<string, Listed>;
  /** The paths of backups and temporary files. */
  skipped: string[];
  /** The paths of files whose names start with a dot. */
  hidden: string[];
}

/** Watches a manifest file or directory, then lists it. Throws if it cannot be read. */
export async function listManifests(path: string, watches: Watches): Promise<Listing> {
  const listing: Listing = { exists: true, files: new Map(), skipped: [], hidden: [] };
  watches.entry(path);
  const isLink = await watchLinkTargets(path, watches);
  watches.contentsOf(path);
  let candidates: { path: string; isLink: boolean }[];
  try {
    candidates = (await readdir(path, { withFileTypes: true })).flatMap((entry) => {
      const file = join(path, entry.name);
      if (fileRole(entry.name) === 'hidden') listing.hidden.push(file);
      else if (entry.isDirectory()) return [];
      else if (fileRole(entry.name) === 'backup') listing.skipped.push(file);
      else return [{ path: file, isLink: entry.isSymbolicLink() }];
      return [];
    });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT' && !isLink) return { ...listing, exists: false };
    if (code !== 'ENOTDIR') throw error;
    candidates = [{ path, isLink }];
  }
  await Promise.all(
    candidates.map(async ({ path: file, isLink }) => {
      if (isLink) await watchLinkTargets(file, watches);
      const listed = await look(file, isLink);
      if (listed) listing.files.set(file, listed);
    }),
  );
  return listing;
}

/** Resolves true if `path` is a symbolic link. */
async function watchLinkTargets(path: string, watches: Watches): Promise<boolean> {
  let hops = 0;
  try {
    for (let link = path; hops < MAX_LINK_HOPS; hops++) {
      const target = await readlink(link);
      link = resolve(await realpath(dirname(link)), target);
      watches.entry(link);
    }
  } catch {
    // The end of the chain: not a link, or not there.
  }
  return hops > 0;
}

async function look(path: string, isLink: boolean): Promise<Listed | undefined> {
  try {
    const stats = await stat(path, { bigint: true });
    if (stats.isDirectory()) return undefined;
    if (!stats.isFile()) return { failure: 'is not a regular file' };
    return { stamp: stampOf(stats), changedAtMs: Number(stats.ctimeMs) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') return { failure: cannotRead(error) };
    return isLink ? { failure: 'is a link to a file that does not exist' } : undefined;
  }
}

/** Undefined if the file changed or went while it was read: its watch then starts a new scan. */
export async function readWhole(path: string): Promise<Buffer | { failure: string } | undefined> {
  try {
    // Non-blocking, in case a pipe has taken the file's place.
    const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      const before = await file.stat({ bigint: true });
      if (before.size > MAX_MANIFEST_BYTES) return { failure: TOO_LARGE };
      const { buffer, bytesRead } = await file.read(Buffer.alloc(Number(before.size)));
      const steady = stampOf(await file.stat({ bigint: true })) === stampOf(before);
      return steady ? buffer.subarray(0, bytesRead) : undefined;
    } finally {
      await file.close();
    }
  } catch (error) {
    const gone = (error as NodeJS.ErrnoException).code === 'ENOENT';
    return gone ? undefined : { failure: cannotRead(error) };
  }
}

function stampOf({ dev, ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return [dev, ino, size, mtimeNs, ctimeNs].join(' ');
}

function cannotRead(error: unknown): string {
  return `cannot be read (${messageOf(error)})`;
}
