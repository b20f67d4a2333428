import { join } from 'node:path';
import { onHost } from '@caulk/env';
import type { Service } from '@caulk/service';

const RESULTS = '/var/lib/cni/results';

/**
 * CNI does not sync the result that it keeps for each sandbox, so a power cut can leave it empty.
 * containerd 1.x then fails every stop of that sandbox, and its pod never starts again.
 */
export async function removeLostCniResults({ env: { disk }, config, log }: Service): Promise<void> {
  const directory = await onHost(disk, config.hostRoot, RESULTS);
  for (const { name, kind } of await disk.list(directory)) {
    const path = join(directory, name);
    const end = kind === 'file' ? await disk.readTail(path, 1) : undefined;
    // XFS leaves zeros where ext4 leaves nothing.
    if (!end || end[0]) continue;
    await disk.remove(path);
    log.info(`removed ${join(RESULTS, name)}, which a power cut has left empty`);
  }
}
