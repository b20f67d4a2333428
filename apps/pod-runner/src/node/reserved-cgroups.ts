import { basename } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { enforcedReservations } from '@caulk/node';
import { milliValue, wholeValue } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { type Config } from '@caulk/service';
import { applyCgroup } from '../resources/cgroups/cgroupfs.js';
import { readCgroupLayout } from '../resources/cgroups/layout.js';
import { sliceProperties } from '../resources/cgroups/plan.js';
import { cpuShares } from '../cri/resources.js';

export async function limitReservedCgroups(scope: Scope, config: Config): Promise<void> {
  for (const { path, amounts } of enforcedReservations(realEnv, config)) {
    const layout = await readCgroupLayout(config.hostRoot);
    const limits = {
      cpuShares: amounts.cpu === undefined ? undefined : cpuShares(milliValue(amounts.cpu)),
      memoryBytes: wholeValue(amounts.memory) || undefined,
      pids: wholeValue(amounts.pid) || undefined,
    };
    if (/\.(slice|service)$/.test(path)) {
      const { setUnitProperties } = await import('../resources/cgroups/systemd.js');
      await setUnitProperties(
        scope,
        config.hostRoot,
        basename(path),
        sliceProperties(layout.version, limits),
      );
    }
    await applyCgroup(layout, path, limits);
  }
}
