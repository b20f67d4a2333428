import type { Env, IsolatedDisk } from '@caulk/env';
import { allContainers, type Pod, type Volume } from '@caulk/pod-spec';
import type { KeyedQueue } from '@caulk/scope';
import type { Reader } from '../../pod/objects.js';
import type { PodPaths } from '../../pod/paths.js';
import type { ResourceContext } from '../resource.js';

const EMPTY_DIR = 'kubernetes.io~empty-dir';
/** The kinds whose files Caulk writes, and the kubelet's directory for each. */
const PROJECTIONS = [
  ['configMap', 'kubernetes.io~configmap'],
  ['secret', 'kubernetes.io~secret'],
  ['projected', 'kubernetes.io~projected'],
  ['downwardAPI', 'kubernetes.io~downward-api'],
] as const;

/** Any other directory in a pod's `volumes` holds what a driver has mounted for a kubelet. */
export const OWN_PLUGINS: readonly string[] = [
  EMPTY_DIR,
  ...PROJECTIONS.map(([, plugin]) => plugin),
];

/** All that one step of work on one pod's volumes needs. */
export interface VolumeContext extends Pick<ResourceContext, 'node' | 'runtime'> {
  env: Env;
  pod: Pod;
  paths: PodPaths;
  reader: Reader;
  /** For every path that the pod chooses. */
  isolated: IsolatedDisk;
  /** By directory, so that no update of a projected volume overlaps another, or a copy. */
  writes: KeyedQueue<string>;
}

export interface VolumePlace {
  /** The path that the runtime is given. */
  path: string;
  /** Caulk made it, so the runtime may relabel it. */
  managed: boolean;
  readOnly: boolean;
}

export function projectionDirectory(paths: PodPaths, volume: Volume): string | undefined {
  const [, plugin] = PROJECTIONS.find(([kind]) => volume[kind]) ?? [];
  return plugin && paths.volume(plugin, volume.name);
}

export function placeOf(paths: PodPaths, volume: Volume): VolumePlace {
  const { name, hostPath, emptyDir, ...others } = volume;
  if (hostPath) return { path: hostPath.path, managed: false, readOnly: false };
  const path = projectionDirectory(paths, volume);
  if (path) return { path, managed: true, readOnly: true };
  const [unsupported] = Object.keys(others);
  if (unsupported && !emptyDir) throw new Error(`${unsupported} volumes are not supported`);
  return { path: paths.volume(EMPTY_DIR, name), managed: true, readOnly: false };
}

/** As with the kubelet, a volume that no container mounts is not made or checked. */
export function usedVolumes(pod: Pod): Volume[] {
  const mounts = allContainers(pod).flatMap(({ container }) => container.volumeMounts ?? []);
  const used = new Set(mounts.map(({ name }) => name));
  return (pod.spec.volumes ?? []).filter(({ name }) => used.has(name));
}
