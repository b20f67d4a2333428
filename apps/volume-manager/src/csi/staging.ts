import { basename, dirname, join } from 'node:path';
import type { Disk } from '@caulk/env';
import { mountsWithin } from '@caulk/node';
import { NodeServiceCapability_RPC_Type as Capability } from '@caulk/proto/csi';
import type { Context, CsiVolume } from '../context.js';
import { refuseOtherMounts, removeMountPoint } from '../mount-points.js';
import type { Stage } from '../stagings.js';
import { undoing } from './outcomes.js';
import { readRecord, removeRecord } from './records.js';

/** Where one volume is staged, and what else is there for as long. */
export interface StagingPaths {
  directory: string;
  record: string;
  path: string;
  isBlock: boolean;
  /** For a block volume: where it is published for each pod, and held open. */
  perPod: string[];
}

export function mountStaging(directory: string): StagingPaths {
  const path = join(directory, 'globalmount');
  return { directory, record: directory, path, isBlock: false, perPod: [] };
}

export function blockStaging(directory: string): StagingPaths & { perPod: [string, string] } {
  const beside = (name: string): string => join(dirname(directory), name, basename(directory));
  return {
    directory,
    record: join(directory, 'data'),
    path: beside('staging'),
    isBlock: true,
    perPod: [beside('publish'), join(directory, 'dev')],
  };
}

export async function forgetStaging(disk: Disk, paths: StagingPaths): Promise<void> {
  for (const path of [...paths.perPod, paths.path]) await removeMountPoint(disk, path);
  await removeRecord(disk, paths.record);
  await disk.remove(paths.directory);
}

export function csiStage(
  { env: { disk }, drivers }: Context,
  paths: StagingPaths,
  volume: string,
  csi: CsiVolume | undefined,
): Stage {
  const { directory, path, isBlock } = paths;
  return {
    directory,
    about: { volume, kind: 'csi', driver: csi?.driver, path },
    isBlock,
    csi: csi && { driver: csi.driver, volumeHandle: csi.volumeHandle },

    async undo(scope) {
      for (const each of paths.perPod) {
        const [mounted] = await mountsWithin(disk, each);
        if (mounted) throw new Error(`it is still mounted at ${mounted}: unmount that`);
      }
      const isMounted = (await mountsWithin(disk, path)).length > 0;
      if (!csi && isMounted) {
        throw new Error(
          `its record in ${paths.record} cannot be read, so it stays in use: unmount ${path} once nothing needs it`,
        );
      }
      if (csi && (isMounted || (await readRecord(disk, paths.record)) !== 'missing')) {
        await refuseOtherMounts(disk, path);
        await using driver = await drivers.open(scope, csi.driver);
        if (driver.can(Capability.STAGE_UNSTAGE_VOLUME)) {
          const request = { volumeId: csi.volumeHandle, stagingTargetPath: path };
          const call = driver.call('NodeUnstageVolume', (node) =>
            node.call('nodeUnstageVolume', request),
          );
          // The mount table does not show whether a device is staged.
          await (isBlock ? call : undoing(disk, path, call));
        }
      }
      await forgetStaging(disk, paths);
    },
  };
}
