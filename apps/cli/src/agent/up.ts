import { type ServiceName, SERVICES, servicesOf } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import {
  busAddressFile,
  claimStateDir,
  ConfigError,
  joinBus,
  prepare,
  untilClosed,
} from '@caulk/service';
import { startBroker } from './broker/index.js';
import { startApp } from './entry-points.js';
import { serveHealthz } from './healthz.js';
import { startVolumeManagerOnDemand } from './on-demand.js';
import { publisherOf } from './publish.js';
import { startInOwnProcess } from './split.js';

/** `caulk up`: the broker and every service, until `scope` closes. */
export async function up(scope: Scope, args: string[], split: boolean): Promise<void> {
  const { config, log } = await prepare(scope, args);
  if (config.servicePort !== undefined) {
    throw new ConfigError('--service-port is for a service that runs alone: use --healthz-port');
  }
  await claimStateDir(scope, realEnv, config.rootDir, 'agent');
  await refuseRunningServices(scope, config.rootDir);

  const { nats: url, nodeName } = config;
  if (url === undefined) await startBroker(scope, config, log);
  const bus = await joinBus(scope, realEnv, 'agent', config, log, () => undefined);
  if (url !== undefined) {
    await publisherOf(scope, busAddressFile(realEnv, config.rootDir), log)({ url, nodeName });
  }
  await serveHealthz(scope, config, bus);

  const start = (owner: Scope, service: ServiceName): Promise<void> =>
    split
      ? startInOwnProcess(owner, service, { args, bus, log })
      : startApp(owner, service, config);
  await startVolumeManagerOnDemand(scope, { rootDir: config.rootDir, bus, log, start });
  await Promise.all(servicesOf(config.kubeconfig !== undefined).map((each) => start(scope, each)));
  log.info({ node: config.nodeName, rootDir: config.rootDir }, 'agent is ready');
  await untilClosed(scope);
  log.info('agent is stopping; its pods go on running');
}

/** Services started with `caulk run` would otherwise be found only after their bus was replaced. */
async function refuseRunningServices(parent: Scope, rootDir: string): Promise<void> {
  await using scope = parent.child('neighbour-check');
  await Promise.all(SERVICES.map((service) => claimStateDir(scope, realEnv, rootDir, service)));
}
