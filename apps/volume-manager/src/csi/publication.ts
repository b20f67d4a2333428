import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { holdDevice, linkDevice, releaseDevice } from '../block-hold.js';
import type { Context, CsiVolume } from '../context.js';
import type { Place } from '../layout.js';
import { DIRECTORY_MODE, isPresent, removeMountPoint } from '../mount-points.js';
import {
  type CsiRecord,
  deviceRecord,
  readRecord,
  removeRecord,
  stagingRecord,
  writeRecord,
} from './records.js';
import { blockStaging, mountStaging, type StagingPaths } from './staging.js';

/** What is on disk around one pod's NodePublishVolume. It differs between files and a device. */
export interface Publication {
  readonly target: string;
  /** What the runtime is given. */
  readonly path: string;
  /** The directory of the record that says which volume it is. */
  readonly record: string;
  staging(csi: CsiVolume): StagingPaths;
  stagingRecord(csi: CsiVolume): CsiRecord;
  /** Before the call. Resolves true if no call was made before. */
  note(csi: CsiVolume, inline: boolean): Promise<boolean>;
  /** Whether a call may have been made. */
  isNoted(): Promise<boolean>;
  afterPublish?(scope: Scope): Promise<void>;
  beforeUnpublish?(scope: Scope): Promise<void>;
  forget(): Promise<void>;
}

export function mountPublication(
  { env: { disk }, layout, service }: Context,
  place: Place,
): Publication {
  const directory = layout.podVolume(place);
  const target = join(directory, 'mount');
  return {
    target,
    path: target,
    record: directory,
    staging: (csi) => mountStaging(layout.csiVolume(csi.driver, csi.volumeHandle)),
    stagingRecord,
    note: (csi, inline) =>
      writeRecord(disk, directory, {
        ...deviceRecord(csi, service.config.nodeName, place.volume),
        volumeLifecycleMode: inline ? 'Ephemeral' : 'Persistent',
      }),
    isNoted: async () => (await readRecord(disk, directory)) !== 'missing',
    async forget() {
      await removeMountPoint(disk, target);
      await removeRecord(disk, directory);
    },
  };
}

export function blockPublication({ env, layout, service }: Context, place: Place): Publication {
  const { disk } = env;
  const link = layout.podVolume(place);
  const staging = blockStaging(layout.csiDevice(place.volume));
  const [targets, holds] = staging.perPod;
  const [target, hold] = [join(targets, place.uid), join(holds, place.uid)];
  const isNoted = async (): Promise<boolean> =>
    (await disk.readLink(link)) !== undefined || (await isPresent(disk, target));
  return {
    target,
    path: link,
    record: staging.record,
    staging: () => staging,
    stagingRecord: (csi) => deviceRecord(csi, service.config.nodeName, place.volume),
    async note() {
      const isFirst = !(await isNoted());
      await disk.makeDirectory(targets, DIRECTORY_MODE);
      await linkDevice(env, target, link);
      return isFirst;
    },
    isNoted,
    afterPublish: (scope) => holdDevice(scope, env, target, hold),
    beforeUnpublish: (scope) => releaseDevice(scope, env, hold),
    async forget() {
      await removeMountPoint(disk, target);
      await disk.remove(link);
    },
  };
}
