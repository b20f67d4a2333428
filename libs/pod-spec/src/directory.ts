import type { Diagnostic } from './findings.js';
import { fullName } from './pod-facts.js';
import type { Pod } from './types.js';

const BACKUP_OR_TEMPORARY = /(\.(bak|backup|orig|swp|tmp)|~|___jb_(tmp|old)___)$|^#.*#$/;

export const SKIPPED = 'skipped, as its name is that of a backup or temporary file';

/** What a file in a manifest directory is, by its name. */
export function fileRole(name: string): 'manifest' | 'backup' | 'hidden' {
  if (name.startsWith('.')) return 'hidden';
  return BACKUP_OR_TEMPORARY.test(name) ? 'backup' : 'manifest';
}

export interface SourcePod {
  pod: Pod;
  /** The file that it came from. */
  origin: string;
}

/**
 * Picks one pod for each full name and UID. The file in use wins, else the first by name.
 * `inUse` maps a full name to the file that it last came from.
 */
export function settleClashes(
  candidates: SourcePod[],
  inUse: ReadonlyMap<string, string>,
): { pods: SourcePod[]; clashes: Diagnostic[] } {
  const rank = ({ pod, origin }: SourcePod): number =>
    inUse.get(fullName(pod)) === origin ? 0 : 1;
  const byOrigin = (a: SourcePod, b: SourcePod): number =>
    Number(a.origin > b.origin) - Number(a.origin < b.origin);
  const names = new Map<string, SourcePod>();
  const uids = new Map<string, SourcePod>();
  const clashes: Diagnostic[] = [];
  for (const candidate of candidates.toSorted((a, b) => rank(a) - rank(b) || byOrigin(a, b))) {
    const { name, namespace, uid } = candidate.pod.metadata;
    const sameName = names.get(fullName(candidate.pod));
    const winner = sameName ?? uids.get(uid);
    if (winner) {
      const field = sameName ? 'name' : 'uid';
      clashes.push({
        severity: 'error',
        file: candidate.origin,
        message: `pod ${namespace}/${name} is not run, as ${winner.origin} has a pod of the same ${field}: remove one, or change its metadata.${field}`,
      });
    } else {
      names.set(fullName(candidate.pod), candidate);
      uids.set(uid, candidate);
    }
  }
  return { pods: [...names.values()].sort(byOrigin), clashes };
}
