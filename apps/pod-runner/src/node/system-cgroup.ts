import { join } from 'node:path';
import { hasCode, ignoring } from '@caulk/env';
import { readCgroupLayout } from '@caulk/node';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

const PERIOD_MS = 300_000;
/** Under v1, those in which a reservation has its limits. */
const CONTROLLERS = ['cpu', 'cpuacct', 'memory', 'pids'];

async function gather({ env, config }: Service, name: string): Promise<void> {
  const { disk } = env;
  const { controllers } = readCgroupLayout(env, config.hostRoot);
  for (const tree of new Set(CONTROLLERS.flatMap((each) => controllers.get(each) ?? []))) {
    await disk.makeDirectory(join(tree, name));
    const pids = disk.now.read(join(tree, 'cgroup.procs'))?.match(/\d+/g) ?? [];
    for (const pid of pids.filter((each) => Number(each) > 1)) {
      // A kernel thread has no program.
      if (!(await ignoring(disk.readLink(`/proc/${pid}/exe`), 'EACCES', 'ESRCH'))) continue;
      await disk.write(join(tree, name, 'cgroup.procs'), pid).catch((error: unknown) => {
        if (!hasCode(error, 'ESRCH')) throw error;
      });
    }
  }
}

/** Moves processes out of the root cgroup, where no reservation would hold them. */
export async function keepSystemCgroup(
  scope: Scope,
  service: Service,
  name: string,
): Promise<never> {
  for (let hasWarned = false; ;) {
    try {
      await gather(service, name);
      hasWarned = false;
    } catch (error) {
      scope.throwIfAborted();
      if (!hasWarned) {
        service.log.warn(
          `processes cannot be moved to ${name} (${messageOf(error)}): give systemCgroups a cgroup with no children`,
        );
      }
      hasWarned = true;
    }
    await scope.sleep(PERIOD_MS);
  }
}
