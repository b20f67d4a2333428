import type { BusClient } from '@caulk/bus';
import * as claims from './claims.js';
import * as cluster from './cluster.js';
import * as devices from './devices.js';
import * as directory from './directory.js';
import * as plugins from './plugins.js';
import * as pods from './pods.js';
import * as pressure from './pressure.js';
import {
  healthOf,
  inspectionOf,
  metricsOf,
  type ServiceName,
  SERVICES,
  startedOnDemand,
} from './service.js';
import * as storage from './storage.js';
import * as streams from './streams.js';
import * as terminations from './terminations.js';
import * as volumes from './volumes.js';

type Uses = BusClient['uses'];

/**
 * The bus's users where each has its own, as in Compose. Whatever a service asks of another must
 * be listed here, and a test compares the lists with the services' source.
 */
export function busClients(): BusClient[] {
  const health = [...SERVICES.map(healthOf), startedOnDemand];
  const metrics = SERVICES.map(metricsOf);
  const uses: Record<ServiceName, Uses> = {
    'plugin-watcher': [
      plugins.validateDevicePlugin,
      plugins.registerDevicePlugin,
      plugins.deregisterDevicePlugin,
    ],
    'device-manager': [
      claims.findUnfinishedPods,
      claims.readResourceClaim,
      plugins.socketsSnapshot,
      pods.runsSnapshot,
    ],
    'volume-manager': [
      cluster.serviceAccountToken,
      plugins.socketsSnapshot,
      pods.runsSnapshot,
      storage.awaitAttachment,
      storage.readCsiDriver,
      storage.readPersistentVolume,
      storage.readVolumeSecret,
      storage.recordResize,
    ],
    'pod-runner': [
      claims.claimsSnapshot,
      claims.prepareClaims,
      claims.unprepareClaims,
      cluster.checkPodFit,
      cluster.podCertificate,
      cluster.runtimeHandlerOf,
      cluster.scheduledPodsSnapshot,
      cluster.objectVersionsSnapshot,
      cluster.readObject,
      cluster.serviceAccountAnnotations,
      cluster.serviceAccountToken,
      cluster.serviceVariables,
      devices.allocate,
      devices.pinsSnapshot,
      devices.preStart,
      devices.resourcesSnapshot,
      storage.readVolumeClaim,
      terminations.terminate,
      terminations.terminationsSnapshot,
      volumes.mountVolumes,
      volumes.unmountVolumes,
    ],
    'pod-killer': [],
    'stream-proxy': [
      cluster.reviewAccess,
      cluster.reviewToken,
      cluster.servingCertificateSnapshot,
      directory.addEphemeralContainer,
      directory.objectsSnapshot,
      pods.podsSnapshot,
      pressure.readNodeUsage,
      pressure.readProbeMetrics,
      volumes.listVolumes,
      ...health,
      ...metrics,
    ],
    'cluster-link': [
      cluster.imagePulled,
      cluster.imagePulling,
      cluster.podWarning,
      devices.resourcesSnapshot,
      pods.podsSnapshot,
      pods.containerStarted,
      pods.containerUnhealthy,
      pods.podResized,
      pods.podWaiting,
      pressure.evictionThresholdMet,
      pressure.pressureSnapshot,
      terminations.containerStopping,
      terminations.preStopFailed,
      plugins.socketsSnapshot,
      volumes.volumeExpanded,
      volumes.volumeWarning,
      volumes.volumesInUseSnapshot,
    ],
  };
  const everything = [
    claims,
    cluster,
    devices,
    directory,
    plugins,
    pods,
    pressure,
    storage,
    streams,
    terminations,
    volumes,
  ]
    .flatMap((contracts): unknown[] => Object.values(contracts))
    .filter((value): value is Uses[number] => Object.hasOwn(Object(value) as object, 'owner'));
  return [
    ...SERVICES.map((name) => ({
      name,
      uses: uses[name],
      keepsHistory: true,
      // For `kubectl events`.
      readsAllEvents: name === 'stream-proxy',
    })),
    {
      name: 'cli',
      uses: [...everything, ...health, ...metrics, ...SERVICES.map(inspectionOf)],
      readsAllEvents: true,
    },
  ];
}
