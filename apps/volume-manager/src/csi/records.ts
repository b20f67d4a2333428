import { hash } from 'node:crypto';
import { join } from 'node:path';
import type { Disk } from '@caulk/env';
import { removeTemporaryFiles, replaceIfChanged } from '@caulk/state-file';
import * as z from 'zod';
import type { CsiVolume } from '../context.js';
import { DIRECTORY_MODE } from '../mount-points.js';

const FILE = 'vol_data.json';

const recordSchema = z.object({
  driverName: z.string().min(1),
  volumeHandle: z.string().min(1),
  volumeLifecycleMode: z.string().optional(),
});

export type CsiRecord = Record<string, string>;

/** The kubelet's records, with their keys in its order. */
export function stagingRecord({ driver, volumeHandle }: CsiVolume): CsiRecord {
  return { driverName: driver, volumeHandle };
}

export function deviceRecord(csi: CsiVolume, nodeName: string, volume: string): CsiRecord {
  return {
    attachmentID: `csi-${hash('sha256', csi.volumeHandle + csi.driver + nodeName)}`,
    driverName: csi.driver,
    nodeName,
    specVolID: volume,
    volumeHandle: csi.volumeHandle,
  };
}

export async function readRecord(
  disk: Disk,
  directory: string,
): Promise<(CsiVolume & { inline: boolean }) | 'missing' | 'damaged'> {
  const content = await disk.read(join(directory, FILE));
  if (!content) return 'missing';
  try {
    const { driverName, volumeHandle, volumeLifecycleMode } = recordSchema.parse(
      JSON.parse(content.toString()),
    );
    return { driver: driverName, volumeHandle, inline: volumeLifecycleMode === 'Ephemeral' };
  } catch {
    return 'damaged';
  }
}

/** Resolves true if there was none. A sound one stays, as a kubelet's may say more. */
export async function writeRecord(
  disk: Disk,
  directory: string,
  record: CsiRecord,
): Promise<boolean> {
  const before = await readRecord(disk, directory);
  if (typeof before === 'object') {
    if (before.driver === record.driverName && before.volumeHandle === record.volumeHandle)
      return false;
    throw new Error(`another volume is still in ${directory}`);
  }
  await disk.makeDirectory(directory, DIRECTORY_MODE);
  // One more file would keep a kubelet from removing the directory.
  await removeTemporaryFiles(disk, directory);
  await replaceIfChanged(disk, join(directory, FILE), `${JSON.stringify(record)}\n`);
  return before === 'missing';
}

/** With its directory, which must hold nothing else. */
export async function removeRecord(disk: Disk, directory: string): Promise<void> {
  await removeTemporaryFiles(disk, directory);
  await disk.remove(join(directory, FILE));
  await disk.remove(directory);
}
