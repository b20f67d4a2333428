import { basename } from 'node:path';
import { applyCgroup, enforcedReservations, readCgroupLayout, sliceProperties } from '@caulk/node';
import { milliValue, wholeValue } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';
import { cpuShares } from '../cri/resources.js';

export async function limitReservedCgroups({ scope, env, config }: Service): Promise<void> {
  for (const { path, amounts } of enforcedReservations(env, config)) {
    const layout = readCgroupLayout(env, config.hostRoot);
    const limits = {
      cpuShares: amounts.cpu === undefined ? undefined : cpuShares(milliValue(amounts.cpu)),
      memoryBytes: wholeValue(amounts.memory) || undefined,
      pids: wholeValue(amounts.pid) || undefined,
    };
    if (/\.(slice|service)$/.test(path)) {
      const { setUnitProperties } = await import('@caulk/node/systemd');
      await setUnitProperties(
        scope,
        { disk: env.disk, hostRoot: config.hostRoot },
        basename(path),
        sliceProperties(layout.version, limits),
      );
    }
    await applyCgroup(env.disk, layout, path, limits);
  }
}
