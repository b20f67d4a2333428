import { join } from 'node:path';
import { type Disk, type FileStatus, ignoring } from '@caulk/env';
import type { Scope } from '@caulk/scope';
import type { CgroupLayout } from './cgroups.js';
import { type MountEntry, parseMountInfo } from './mount-table.js';

/** What `/proc` and a cgroup answer for one that has just ended. */
const ENDED = ['ESRCH', 'EINVAL', 'ENODEV'];

/** A file with no name left, which takes up its disk until it is closed. */
export interface DeletedFile extends FileStatus {
  /** As its process sees it. */
  mount: MountEntry;
}

async function textOf(disk: Disk, ...path: string[]): Promise<string> {
  return (await ignoring(disk.read(join(...path)), ...ENDED))?.toString() ?? '';
}

async function processesIn(disk: Disk, cgroup: string): Promise<string[]> {
  const pids: string[] = (await textOf(disk, cgroup, 'cgroup.procs')).match(/\d+/g) ?? [];
  for (const { name, kind } of await disk.list(cgroup)) {
    if (kind === 'directory') pids.push(...(await processesIn(disk, join(cgroup, name))));
  }
  return pids;
}

/**
 * Those that a process, or another of its cgroup, has open. Only a file on a mount that `counts` is
 * looked at, as any other may be on a dead file server.
 */
export async function findDeletedFiles(
  scope: Scope,
  disk: Disk,
  { version, root, controllers }: CgroupLayout,
  firstPid: number,
  counts: (mount: MountEntry) => boolean,
): Promise<DeletedFile[]> {
  const membership = version === 1 ? /^\d+:[^:]*\bpids\b[^:]*:(.+)$/m : /^0::(.+)$/m;
  const cgroup = membership.exec(await textOf(disk, `/proc/${firstPid}/cgroup`))?.[1];
  if (!cgroup || cgroup === '/') return [];
  const found = new Map<string, DeletedFile>();
  for (const pid of await processesIn(disk, join(controllers.get('pids') ?? root, cgroup))) {
    const proc = `/proc/${pid}`;
    let mounts: MountEntry[] | undefined;
    // A security module may hide a process, and the others are still counted.
    const unlessHidden = <T>(work: Promise<T>): Promise<T | undefined> =>
      ignoring(work, 'EACCES', 'EPERM', ...ENDED);
    for (const { name } of (await unlessHidden(disk.list(join(proc, 'fd')))) ?? []) {
      scope.throwIfAborted();
      const link = join(proc, 'fd', name);
      if (!(await unlessHidden(disk.readLink(link)))?.endsWith(' (deleted)')) continue;
      const id = /^mnt_id:\s+(\d+)/m.exec(await textOf(disk, proc, 'fdinfo', name))?.[1];
      mounts ??= parseMountInfo(await textOf(disk, proc, 'mountinfo'));
      const mount = mounts.find((each) => each.id === id);
      const status = mount && counts(mount) && (await unlessHidden(disk.stat(link)));
      if (status && status.links === 0) found.set(status.identity, { ...status, mount });
    }
  }
  return [...found.values()];
}
