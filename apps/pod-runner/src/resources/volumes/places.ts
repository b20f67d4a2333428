import { join } from 'node:path';
import type { Disk, Env, IsolatedDisk } from '@caulk/env';
import type { Pod, Volume } from '@caulk/pod-spec';
import type { KeyedQueue } from '@caulk/scope';
import type { Reader } from '../../pod/objects.js';
import type { PodPaths } from '../../pod/paths.js';
import type { ResourceContext } from '../resource.js';
import type { External } from './external.js';

export const EMPTY_DIR = 'kubernetes.io~empty-dir';
/** The kinds whose files Caulk writes, and the kubelet's directory for each. */
const PROJECTIONS = [
  ['configMap', 'kubernetes.io~configmap'],
  ['secret', 'kubernetes.io~secret'],
  ['projected', 'kubernetes.io~projected'],
  ['downwardAPI', 'kubernetes.io~downward-api'],
] as const;

/** volume-manager's. Any other directory holds what one of a kubelet's own plugins has mounted. */
const MANAGED_PLUGINS = ['kubernetes.io~csi', 'kubernetes.io~local-volume', 'kubernetes.io~nfs'];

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
  external: readonly External[];
  /** For every path that the pod chooses. */
  isolated: IsolatedDisk;
  /** By directory, so that no update of a projected volume overlaps another, or a copy. */
  writes: KeyedQueue<string>;
}

export interface VolumePlace {
  /** The path that the runtime is given. */
  path: string;
  /** Its name among the pod's subPaths. */
  name: string;
  /** A hostPath may lie anywhere on the node, and the rest are in the pod's directory. */
  is: 'host path' | 'projection' | 'empty dir' | 'mount';
  readOnly: boolean;
  relabel: boolean;
}

export function projectionDirectory(paths: PodPaths, volume: Volume): string | undefined {
  const [, plugin] = PROJECTIONS.find(([kind]) => volume[kind]) ?? [];
  return plugin && paths.volume(plugin, volume.name);
}

export function hostPathOf({ external }: VolumeContext, volume: Volume): Volume['hostPath'] {
  const source = external.find(({ name }) => name === volume.name)?.volume.source;
  return source?.kind === 'hostPath' ? source : volume.hostPath;
}

export function placeOf(context: VolumeContext, volume: Volume): VolumePlace {
  const { name, emptyDir, ...others } = volume;
  const external = context.external.find((each) => each.name === name);
  const given = { name: external?.volume.name ?? name, readOnly: external?.readOnly ?? false };
  const hostPath = hostPathOf(context, volume);
  if (hostPath) return { ...given, is: 'host path', path: hostPath.path, relabel: false };
  if (external?.mounted) return { ...external.mounted, ...given, is: 'mount' };
  const path = projectionDirectory(context.paths, volume);
  if (path) return { name, is: 'projection', path, readOnly: true, relabel: true };
  const [unsupported] = Object.keys(others);
  if (unsupported && !emptyDir) throw new Error(`${unsupported} volumes are not supported`);
  return { ...given, is: 'empty dir', path: context.paths.volume(EMPTY_DIR, name), relabel: true };
}

/** Whether the pod's directory has anything for volume-manager to take down. */
export async function hasManagedVolumes(disk: Disk, paths: PodPaths): Promise<boolean> {
  for (const parent of [paths.volumes, paths.volumeDevices]) {
    for (const { name } of await disk.list(parent)) {
      if (MANAGED_PLUGINS.includes(name) && (await disk.list(join(parent, name))).length > 0)
        return true;
    }
  }
  return false;
}
