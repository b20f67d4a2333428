import { basename, dirname, join } from 'node:path';
import { type FileKind, ignoring, resolveWithin } from '@caulk/env';
import { mount, mountAt, unmountWithin } from '@caulk/node';
import { quote } from '@caulk/plugin-client';
import { messageOf } from '@caulk/scope';
import { holdDevice, linkDevice, releaseDevice } from '../block-hold.js';
import type { Attempt, Context, Mounter } from '../context.js';
import { Expansion } from '../expansion.js';
import { applyFsGroup } from '../fs-group.js';
import type { Place } from '../layout.js';
import {
  DIRECTORY_MODE,
  measureMount,
  refuseOtherMounts,
  removeMountPoint,
} from '../mount-points.js';
import type { Stage } from '../stagings.js';
import { growFileSystem, nothingToGrow } from './expansion.js';
import { ensureFileSystem } from './format.js';

interface Source {
  path: string;
  kind: FileKind;
  fsType: string;
}

async function findSource(
  { env, service }: Context,
  { scope: owner, wish }: Attempt,
): Promise<Source> {
  const { source } = wish.volume;
  if (source.kind !== 'local') throw new Error('it is no longer a local volume');
  if (source.path.split('/').includes('..')) {
    throw new Error(`the path ${quote(source.path)} must not contain ".."`);
  }
  await using scope = owner.child('look');
  const disk = env.disk.isolate(scope, `${wish.pod.uid} ${wish.name}`);
  const { hostRoot } = service.config;
  const path = await resolveWithin(disk, hostRoot, source.path);
  const { kind } = (await disk.stat(join(hostRoot, path))) ?? {};
  if (!kind) throw new Error(`path ${quote(source.path)} does not exist: make it on the node`);
  return { path, kind, fsType: source.fsType || 'ext4' };
}

/** The volume is of use at its old size, so the pod starts. */
function leaveForSync(attempt: Attempt, error: unknown): void {
  attempt.scope.throwIfAborted();
  attempt.warn('VolumeResizeFailed', `it is not expanded yet: ${messageOf(error)}`);
}

/** The one mount of a device, which each pod binds. */
export function localStage({ env }: Context, directory: string): Stage {
  return {
    directory,
    about: { volume: basename(directory), kind: 'local', path: directory },
    isBlock: false,
    async undo(scope) {
      await refuseOtherMounts(env.disk, directory);
      // Not lazily: once this is done, the device may be handed on.
      if (await mountAt(env.disk, directory)) {
        await env.programs.run(scope, 'umount', ['--no-canonicalize', directory], 120_000);
      }
      await removeMountPoint(env.disk, directory);
    },
  };
}

export function localMounter(context: Context, place: Place): Mounter {
  const { env, layout, stagings } = context;
  const path = layout.podVolume(place);
  const key = join(layout.localMounts, place.volume);

  const stage = (attempt: Attempt, device: Source): Promise<void> =>
    stagings.inTurn(attempt, key, () =>
      stagings.stage(localStage(context, key), async () => {
        if (await mountAt(env.disk, key)) return;
        await ensureFileSystem(context, attempt, device.path, device.fsType);
        await env.disk.makeDirectory(key, DIRECTORY_MODE);
        const { readOnly, volume } = attempt.wish;
        const options = ['defaults', ...volume.mountOptions, ...(readOnly ? ['ro'] : [])].join(',');
        await mount(attempt.settling, env, ['-t', device.fsType, '-o', options, device.path, key]);
      }),
    );

  const expansion = new Expansion(context);
  const expand = (attempt: Attempt): Promise<void> =>
    expansion.expand(
      attempt,
      path,
      growFileSystem(context, attempt, key, async () => (await findSource(context, attempt)).path),
    );

  const mounter: Mounter = {
    place,
    path,
    key,

    async setUp(attempt) {
      const { settling, wish } = attempt;
      const source = await findSource(context, attempt);
      const isDevice = source.kind === 'block device';
      if (!isDevice && source.kind !== 'directory') {
        throw new Error(`${source.path} is a ${source.kind}: name a directory or a block device`);
      }
      if (isDevice) await stage(attempt, source);
      if (!(await mountAt(env.disk, path))) {
        await env.disk.makeDirectory(path, DIRECTORY_MODE);
        await mount(settling, env, ['--bind', isDevice ? key : source.path, path]);
      }
      const options = [...wish.volume.mountOptions, ...(wish.readOnly ? ['ro'] : [])];
      if (options.length > 0) {
        await mount(settling, env, ['-o', ['remount', 'bind', ...options].join(','), path]);
      }
      if (!wish.running) await applyFsGroup(context, attempt, path, context.isShared(mounter));
      await expand(attempt).catch((error: unknown) => leaveForSync(attempt, error));
    },

    sync: expand,

    async tearDown(scope) {
      await unmountWithin(scope, env, path);
      await removeMountPoint(env.disk, path);
    },

    measure: (scope) => measureMount(scope, env, path),
  };
  return mounter;
}

export function localBlockMounter(context: Context, place: Place): Mounter {
  const { env, layout, stagings } = context;
  const path = layout.podVolume(place);
  const hold = join(layout.localDevices, place.volume, place.uid);
  const key = dirname(hold);
  const expansion = new Expansion(context);
  const expand = (attempt: Attempt): Promise<void> =>
    expansion.expand(attempt, path, nothingToGrow);
  return {
    place,
    path,
    key,

    async setUp(attempt) {
      const source = await findSource(context, attempt);
      if (source.kind !== 'block device') {
        throw new Error(`${source.path} is a ${source.kind}, and volumeMode Block needs a device`);
      }
      await stagings.inTurn(attempt, key, async () => {
        await linkDevice(env, source.path, path);
        await holdDevice(attempt.settling, env, source.path, hold);
      });
      await expand(attempt).catch((error: unknown) => leaveForSync(attempt, error));
    },

    sync: expand,

    tearDown: (scope) =>
      stagings.inTurn({ scope, settling: scope }, key, async () => {
        await releaseDevice(scope, env, hold);
        await ignoring(env.disk.remove(key), 'ENOTEMPTY');
        await env.disk.remove(path);
      }),
  };
}
