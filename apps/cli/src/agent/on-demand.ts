import { join } from 'node:path';
import type { Bus } from '@caulk/bus';
import {
  mountVolumes,
  type ServiceName,
  socketsSnapshot,
  startedOnDemand,
  unmountVolumes,
} from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { messageOf, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { type Logger, stateDirOf } from '@caulk/service';

const SERVICE = 'volume-manager';
const BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 30_000 };
/** Where the kubelet or Caulk keeps what is staged, which may outlast every pod. */
const STAGING_DIRS = [
  'plugins/kubernetes.io/csi',
  'plugins/kubernetes.io/local-volume',
  'plugins/kubernetes.io~local-volume',
];

export interface OnDemand {
  rootDir: string;
  bus: Bus;
  log: Logger;
  start: (scope: Scope, service: ServiceName) => Promise<void>;
}

/**
 * Starts volume-manager once the node needs it. If that fails, it is tried again, and the other
 * pods go on. Resolves when a request for it cannot be lost.
 */
export async function startVolumeManagerOnDemand(owner: Scope, options: OnDemand): Promise<void> {
  const { rootDir, bus, log, start } = options;
  const scope = owner.child('on-demand', SERVICE);
  const needed = new Wakeup();
  let services: ServiceName[] = [];
  bus.handle(scope, startedOnDemand, () => ({ services }));
  const standIn = bus.standIn(scope, [mountVolumes, unmountVolumes], needed.notify);
  const onFailure = (error: unknown): void => {
    const message = `${SERVICE} did not start: ${messageOf(error)}`;
    log.error(message);
    services = [SERVICE];
    standIn.refuse(message);
  };
  scope.task('starter', SERVICE, async (task) => {
    await untilNeeded(task, bus, needed);
    await retry(task, { ...BACKOFF, onFailure }, async () => {
      const life = scope.child('started', SERVICE);
      await start(life, SERVICE).catch(async (error: unknown) => {
        await life.close();
        throw error;
      });
    });
    services = [SERVICE];
    standIn.handOver();
    log.info(`${SERVICE} is started, as the node uses volumes`);
  });
  if (await showsUse(rootDir)) needed.notify();
  // If the broker has just gone, the reconnect subscribes again.
  await bus.flush().catch(() => scope.throwIfAborted());
}

async function untilNeeded(parent: Scope, bus: Bus, needed: Wakeup): Promise<void> {
  await using scope = parent.child('driver-watch');
  bus.follow(scope, socketsSnapshot, ({ sockets }) => {
    const drivers = sockets.filter(({ plugin }) => plugin?.type === 'CSIPlugin');
    if (drivers.some(({ state }) => state === 'registered')) needed.notify();
  });
  await needed.wait(scope, NO_DEADLINE);
}

/** A directory that cannot be read is for volume-manager to report. */
async function showsUse(rootDir: string): Promise<boolean> {
  const directories = [
    ...STAGING_DIRS.map((dir) => join(rootDir, dir)),
    stateDirOf(rootDir, SERVICE),
  ];
  try {
    const entries = await Promise.all(directories.map((dir) => realEnv.disk.list(dir)));
    // Every start makes the lock.
    return entries.flat().some(({ name }) => name !== 'lock');
  } catch {
    return true;
  }
}
