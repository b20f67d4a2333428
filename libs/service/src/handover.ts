import { dirname, join } from 'node:path';
import type { Disk, Env } from '@caulk/env';
import { CONFIG_ANNOTATION, DEFAULT_GRACE_SECONDS, type Pod } from '@caulk/pod-spec';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { stateDirOf } from './paths.js';

const handover = z.object({ kubeletReadUntil: z.number() });

/** What tells whether a kubelet's pod was made from a manifest as it is now. Wall-clock times. */
export interface ManifestHistory {
  changedAt: number;
  /** A kubelet had acted on every change before this. 0 if nobody has said so. */
  kubeletReadUntil: number;
}

/** What `caulk switch` saw of the kubelet while it still ran. */
export function handoverFile(env: Env, rootDir: string): StateFile<z.infer<typeof handover>> {
  return new StateFile(env, join(stateDirOf(rootDir, 'pod-runner'), 'handover.json'), {
    version: 1,
    parse: (data) => handover.parse(data),
  });
}

/** By the inode's time, which a copy or a rename cannot set back. */
export async function manifestChangedAt(disk: Disk, path: string): Promise<number> {
  // A link that is pointed at an old file shows only in its directory.
  const paths = (await disk.readLink(path)) === undefined ? [path] : [path, dirname(path)];
  const found = await Promise.all(paths.map((each) => disk.stat(each)));
  return Math.max(...found.map((status) => Math.floor(status?.changedAtMs ?? Infinity)));
}

/** When a kubelet read the manifest for the newest of these sandboxes. 0 if none says. */
export function seenAtOf(sandboxes: readonly { annotations: Record<string, string> }[]): number {
  const times = sandboxes.map(({ annotations }) => annotations[CONFIG_ANNOTATION.seen] ?? '');
  return Math.max(0, ...times.map((time) => Date.parse(time) || 0));
}

/**
 * A kubelet's UID is a hash of its own Go values, so only the times can tell. A file that was
 * touched later still counts if a kubelet has read it since, and has had time to replace the pod.
 */
export function isUnchangedSince(
  seenAt: number,
  { spec }: Pod,
  { changedAt, kubeletReadUntil }: ManifestHistory,
): boolean {
  const graceMs = (spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS) * 1000;
  return changedAt <= seenAt || changedAt + graceMs <= kubeletReadUntil;
}
