import type { Disk, Env } from '@caulk/env';
import type { Scope } from '@caulk/scope';

/** Within the time that an asker gives the whole answer. */
const DISK_TIMEOUT_MS = 3_000;
/** After a suspend, a timer fires before the answer that came in time is read. */
const LAST_CHANCE_MS = 200;
const HANGS =
  'the disk of the root directory hangs, or every worker thread waits for another disk: see `dmesg`';

interface Probe {
  startedAt: number;
  /** Those who wait for it now. One that gave up leaves nothing here. */
  waiters: Set<() => void>;
}

/** One at a time for all of a process's services, as each that hangs takes a worker thread. */
const probes = new WeakMap<Disk, Probe>();

/** Why files cannot be worked on now, if the disk or the thread pool hangs. A full disk passes. */
export async function whyDiskHangs(
  parent: Scope,
  env: Env,
  stateDir: string,
): Promise<string | undefined> {
  await using scope = parent.child('disk-check');
  const { startedAt, waiters } = probes.get(env.disk) ?? startProbe(env, stateDir);
  return await new Promise((resolve) => {
    const pass = (): void => resolve(undefined);
    waiters.add(pass);
    scope.defer(() => waiters.delete(pass), 'listener');
    scope.onAbort(pass);
    const leftMs = startedAt + DISK_TIMEOUT_MS - env.clock.monotonic();
    scope.after(leftMs, () => scope.after(LAST_CHANCE_MS, () => resolve(HANGS)));
  });
}

function startProbe({ disk, clock }: Env, stateDir: string): Probe {
  const probe: Probe = { startedAt: clock.monotonic(), waiters: new Set() };
  const end = (): void => {
    probes.delete(disk);
    for (const wake of probe.waiters) wake();
  };
  probes.set(disk, probe);
  // It exists, so nothing is written. Unlike a `stat`, this waits for a frozen file system too.
  disk.makeDirectory(stateDir, 0o700).then(end, end);
  return probe;
}
