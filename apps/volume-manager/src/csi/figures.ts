import {
  NodeServiceCapability_RPC_Type as Capability,
  VolumeUsage_Unit as Unit,
} from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import type { CsiVolume, Figures } from '../context.js';
import type { Drivers } from './drivers.js';

export async function askFigures(
  scope: Scope,
  drivers: Drivers,
  csi: CsiVolume,
  volumePath: string,
): Promise<Figures | undefined> {
  await using driver = await drivers.open(scope, csi.driver);
  if (!driver.can(Capability.GET_VOLUME_STATS)) return undefined;
  const request = { volumeId: csi.volumeHandle, volumePath, stagingTargetPath: '' };
  const { usage } = await driver.call('NodeGetVolumeStats', (node) =>
    node.call('nodeGetVolumeStats', request),
  );
  const [bytes, inodes] = [Unit.BYTES, Unit.INODES].map((unit) =>
    usage.find((each) => each.unit === unit),
  );
  return {
    ...(bytes && {
      capacityBytes: Number(bytes.total),
      availableBytes: Number(bytes.available),
      usedBytes: Number(bytes.used),
    }),
    ...(inodes && {
      inodes: Number(inodes.total),
      inodesFree: Number(inodes.available),
      inodesUsed: Number(inodes.used),
    }),
  };
}
