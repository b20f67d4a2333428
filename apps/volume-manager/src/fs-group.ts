import type { Attempt, Context } from './context.js';

const DIRECTORY_BITS = 0o2770;
const WARN = { afterMs: 30_000, thenEveryMs: 60_000 };

/** Gives a writable volume's files to the pod's `fsGroup`, unless it would take them from another pod. */
export async function applyFsGroup(
  { env }: Context,
  attempt: Attempt,
  path: string,
  isShared = false,
): Promise<void> {
  const { fsGroup, fsGroupChangePolicy, readOnly, pod, name } = attempt.wish;
  if (fsGroup === undefined || readOnly) return;
  await using scope = attempt.scope.child('fs-group');
  attempt.awaiting('its files to be given to the fsGroup');
  const disk = env.disk.isolate(scope, `${pod.uid} ${name}`);
  if (isShared) {
    const { gid = fsGroup } = (await disk.stat(path)) ?? {};
    const message = `another pod is using it, so its files stay with group ${gid}, not ${fsGroup}`;
    if (gid !== fsGroup) attempt.warn('AlreadyMountedVolume', message);
    return;
  }
  if (fsGroupChangePolicy === 'OnRootMismatch') {
    const root = await disk.stat(path);
    if (root?.gid === fsGroup && (root.mode & DIRECTORY_BITS) === DIRECTORY_BITS) return;
  }
  const warn = (): void =>
    attempt.warn(
      'VolumePermissionChangeInProgress',
      `giving its files to group ${fsGroup} takes long: set fsGroupChangePolicy to OnRootMismatch`,
    );
  scope.after(WARN.afterMs, () => {
    warn();
    scope.every(WARN.thenEveryMs, warn);
  });
  // With the dot, a symlink that a driver has made in place of a mount is followed.
  const refusal = await disk.giveToGroup(`${path}/.`, fsGroup);
  if (refusal) {
    attempt.warn('FailedMount', `some files could not be given to group ${fsGroup} (${refusal})`);
  }
}
