import { dirname, join, resolve } from 'node:path';
import type { Disk, FileStatus } from '@caulk/env';
import { fileRole, MAX_MANIFEST_BYTES, TOO_LARGE } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import type { Watches } from './watches.js';

const MAX_LINK_HOPS = 40;

export type Listed = FileStatus | { failure: string };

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
export async function listManifests(disk: Disk, path: string, watches: Watches): Promise<Listing> {
  const listing: Listing = { exists: true, files: new Map(), skipped: [], hidden: [] };
  const add = async (file: string, isLink: boolean): Promise<void> => {
    if (isLink) await watchLinkTargets(disk, file, watches);
    const listed = await look(disk, file, isLink);
    if (listed) listing.files.set(file, listed);
  };
  watches.entry(path);
  const isLink = await watchLinkTargets(disk, path, watches);
  watches.contentsOf(path);
  const entries = await disk.list(path);
  if (entries.length === 0) {
    const exists = (await disk.stat(path)) !== undefined;
    if (!exists && isLink) throw new Error('it is a link to a path that does not exist');
    if (exists) await add(path, false);
    return { ...listing, exists };
  }
  await Promise.all(
    entries.map(async ({ name, kind }) => {
      const file = join(path, name);
      if (fileRole(name) === 'hidden') listing.hidden.push(file);
      else if (kind === 'directory') return;
      else if (fileRole(name) === 'backup') listing.skipped.push(file);
      else await add(file, kind === 'symlink');
    }),
  );
  return listing;
}

/** Resolves true if `path` is a symbolic link. */
async function watchLinkTargets(disk: Disk, path: string, watches: Watches): Promise<boolean> {
  let hops = 0;
  for (let link = path; hops < MAX_LINK_HOPS; hops++) {
    // What cannot be followed is reported when it is read.
    const target = await disk.readLink(link).catch(() => undefined);
    if (target === undefined) break;
    link = resolve((await disk.realPath(dirname(link))) ?? dirname(link), target);
    watches.entry(link);
  }
  return hops > 0;
}

async function look(disk: Disk, path: string, isLink: boolean): Promise<Listed | undefined> {
  try {
    const status = await disk.stat(path);
    if (!status) return isLink ? { failure: 'is a link to a file that does not exist' } : undefined;
    if (status.kind === 'directory') return undefined;
    return status.kind === 'file' ? status : { failure: 'is not a regular file' };
  } catch (error) {
    return cannotRead(error);
  }
}

/** Undefined if the file changed or went since its listing: its watch then starts a new scan. */
export async function readWhole(
  disk: Disk,
  path: string,
  { size, stamp }: FileStatus,
): Promise<Buffer | { failure: string } | undefined> {
  if (size > MAX_MANIFEST_BYTES) return { failure: TOO_LARGE };
  try {
    const content = await disk.readTail(path, size);
    return (await disk.stat(path))?.stamp === stamp ? content : undefined;
  } catch (error) {
    return cannotRead(error);
  }
}

function cannotRead(error: unknown): { failure: string } {
  return { failure: `cannot be read (${messageOf(error)})` };
}
