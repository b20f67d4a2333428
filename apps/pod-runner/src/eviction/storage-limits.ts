import {
  allContainers,
  formatBytes,
  isScheduled,
  peakOf,
  type Pod,
  wholeValue,
} from '@caulk/pod-spec';
import { amountOf } from '../cri/resources.js';
import { isCritical } from '../pod/identity.js';

const STORAGE = 'ephemeral-storage';

/** What a pod takes of the node's disks, in bytes or in inodes. */
export interface StorageUse {
  /** The emptyDirs on disk, by name. */
  volumes: Map<string, number>;
  /** These two are by the container's name. */
  logs: Map<string, number>;
  layers: Map<string, number>;
  /** Its hosts file and termination messages, which containers can write to as well. */
  other: number;
}

export interface Limit {
  bytes: number;
  used: number;
  /** The kubelet's words for a pod that has passed it. */
  message: string;
  /** Its name for it in `kubelet_evictions`. */
  signal: string;
}

export function sumOf(amounts: ReadonlyMap<string, number>): number {
  return [...amounts.values()].reduce((sum, each) => sum + each, 0);
}

/**
 * The limits that a pod is held to, in the order in which they are checked. Those of a critical pod
 * count only if it is static, as then its own manifest sets them.
 */
export function limitsOf(pod: Pod, use: StorageUse | undefined, countsLayers: boolean): Limit[] {
  if (isCritical(pod) && isScheduled(pod)) return [];
  const ofVolumes = (pod.spec.volumes ?? []).map(({ name, emptyDir }) => ({
    // A medium in memory has its limit as its size.
    bytes: emptyDir?.medium ? 0 : Number(wholeValue(emptyDir?.sizeLimit)),
    used: use?.volumes.get(name) ?? 0,
    message: `Usage of EmptyDir volume "${name}" exceeds the limit "${emptyDir?.sizeLimit ?? ''}". `,
    signal: 'emptydirfs.limit',
  }));
  const total = peakOf(pod, (container) => amountOf(container, 'limits', STORAGE));
  const ofPod = {
    bytes: Number(total),
    used: use ? sumOf(use.volumes) + sumOf(use.logs) + sumOf(use.layers) + use.other : 0,
    message: `Pod ephemeral local storage usage exceeds the total limit of containers ${formatBytes(total)}. `,
    signal: 'ephemeralpodfs.limit',
  };
  const ofContainers = allContainers(pod).map(({ container }) => {
    const { name, resources } = container;
    return {
      bytes: Number(amountOf(container, 'limits', STORAGE)),
      used: (use?.logs.get(name) ?? 0) + ((countsLayers && use?.layers.get(name)) || 0),
      message: `Container ${name} exceeded its local ephemeral storage limit "${resources?.limits?.[STORAGE] ?? ''}". `,
      signal: 'ephemeralcontainerfs.limit',
    };
  });
  return [...ofVolumes, ofPod, ...ofContainers].filter(({ bytes }) => bytes > 0);
}
