import { optionalSetting, setting } from '../config/setting.js';
import { boolean, duration, integer, mapOf, path } from '../config/value-types.js';

export const POD_SETTINGS = {
  maxPods: setting<number>({
    about: 'How many pods may run at once',
    type: integer(0),
    default: 110,
    flag: 'max-pods',
    field: 'maxPods',
  }),
  podsPerCore: setting<number>({
    about: 'Lowers maxPods to this many for each CPU; 0 for no such limit',
    type: integer(0),
    default: 0,
    flag: 'pods-per-core',
    field: 'podsPerCore',
  }),
  maxContainerRestartPeriodMs: setting<number>({
    about: 'The longest wait before a container that keeps exiting is started again',
    type: duration,
    default: 300_000,
    field: 'crashLoopBackOff.maxContainerRestartPeriod',
  }),
  featureGates: setting({
    about: 'The features of pods that are turned off, such as HostnameOverride=false',
    type: mapOf(boolean),
    default: {},
    flag: 'feature-gates',
    field: 'featureGates',
  }),
  drainTimeoutMs: setting<number>({
    about: 'The time that `caulk drain` takes unless it is given one',
    type: duration,
    default: 30_000,
  }),
  mounterPath: optionalSetting({
    about:
      "A program that runs `mount` for NFS volumes, on a node that lacks mount.nfs, as GKE's does",
    type: path,
    flag: 'experimental-mounter-path',
  }),
  volumeStatsAggPeriodMs: setting<number>({
    about: "How often each volume's size and use are measured",
    type: duration,
    default: 60_000,
    flag: 'volume-stats-agg-period',
    field: 'volumeStatsAggPeriod',
  }),
};
