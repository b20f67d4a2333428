import type { Cluster } from '../cluster/index.js';
import type { Actor } from './actor.js';
import { clusterLink } from './cluster-link/index.js';
import { csiDrivers } from './csi-driver.js';
import { DEVICE_PLUGINS } from './device-plugin.js';
import { draDrivers } from './dra-driver.js';
import { serveRuntime } from './runtime/index.js';
import { SERVICES, VOLUME_MANAGER } from './services.js';

const containerd: Actor = {
  name: 'containerd',
  kind: 'runtime',
  start: (process, _env, { runtime, config }) =>
    serveRuntime(process, runtime, config.containerRuntimeEndpoint),
};

export const ACTORS: Actor[] = [containerd, ...DEVICE_PLUGINS, ...SERVICES];

/** What a node in a cluster runs besides. */
export function clusterActors(cluster: Cluster): Actor[] {
  return [...csiDrivers(cluster), ...draDrivers(cluster), VOLUME_MANAGER, clusterLink(cluster)];
}
