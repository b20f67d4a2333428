import { listVolumes, readCsiDriver, volumesInUseSnapshot } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { nodePrograms } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import { type Config, type Service, startService } from '@caulk/service';
import type { Context, Mounter } from './context.js';
import { Drivers } from './csi/drivers.js';
import { Layout } from './layout.js';
import { createMetrics } from './metrics.js';
import { answerPodRunner } from './requests.js';
import { recover } from './scan.js';
import { Stagings } from './stagings.js';
import { problemsOf, volumesInUse } from './views.js';
import { Volumes } from './volumes.js';

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'volume-manager', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, config, env, bus } = service;
  let hasScanned = false;
  const volumes = new Volumes(() => context);
  const mounters = (): Mounter[] => volumes.all.map(({ mounter }) => mounter);
  const stagings = new Stagings(
    () => context,
    // A publication that cannot be identified may be of any staging from before the start.
    (directory, wasFound) =>
      mounters().some(
        ({ key, isUnidentified }) => key === directory || (wasFound && isUnidentified),
      ),
  );
  const drivers = new Drivers(service, (driver) => {
    for (const volume of volumes.all) if (volume.mounter.csi?.driver === driver) volume.retryNow();
    stagings.wake(({ csi }) => csi?.driver === driver);
  });
  const inUse = bus.share(scope, volumesInUseSnapshot, () =>
    hasScanned ? volumesInUse(mounters(), stagings.stages) : undefined,
  );
  const context: Context = {
    service,
    env: { ...env, programs: nodePrograms(env.programs, config.hostRoot, 'nsenter') },
    layout: new Layout(config.rootDir),
    drivers,
    stagings,
    metrics: createMetrics(
      service,
      () => volumes.all.map(({ view }) => view),
      (name) => drivers.has(name),
    ),
    isShared: ({ key }) =>
      volumes.all.some(
        ({ mounter, state }) => mounter.key === key && ['found', 'mounted'].includes(state),
      ),
    inUseChanged: inUse.changed,
  };

  await recover(context, volumes);
  hasScanned = true;
  inUse.changed();

  answerPodRunner(context, volumes);
  bus.handle(scope, listVolumes, () => ({
    volumes: [...volumes.all.map(({ view }) => view), ...stagings.views],
  }));
  bus.onReturn(scope, readCsiDriver.owner, () => {
    for (const volume of volumes.all) volume.retryNow();
  });
  service.addProblems(scope, () => problemsOf(volumes.all, stagings.views));
}
