import { rmdir } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { allContainers, type Pod, type Volume } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import type { NodeFacts } from '../node-facts.js';
import type { PodPaths } from '../paths.js';
import { hasCode, namesIn } from '../system/files.js';
import { removePodData, removeTree, unmountWithin } from '../system/mounts.js';
import { fieldValue, resourceValue } from '../translate/downward.js';
import { prepareEmptyDir } from './empty-dir.js';
import { prepareHostPath } from './host-path.js';
import { type ProjectedFile, projectFiles } from './projection.js';

const DEFAULT_FILE_MODE = 0o644;

export interface VolumePlace {
  /** The path that the runtime is given. */
  path: string;
  /** Caulk made it, so the runtime may relabel it. */
  managed: boolean;
  readOnly: boolean;
}

export function placeOf(paths: PodPaths, volume: Volume): VolumePlace {
  const { name, hostPath, emptyDir, downwardAPI, projected, ...others } = volume;
  if (hostPath) return { path: hostPath.path, managed: false, readOnly: false };
  if (downwardAPI || projected) {
    const path = paths.volume(projected ? 'projected' : 'downward-api', name);
    return { path, managed: true, readOnly: true };
  }
  const [unsupported] = Object.keys(others);
  if (unsupported && !emptyDir) throw new Error(`${unsupported} volumes are not supported`);
  return { path: paths.volume('empty-dir', name), managed: true, readOnly: false };
}

function filesOf(node: NodeFacts, pod: Pod, { downwardAPI, projected }: Volume): ProjectedFile[] {
  const defaultMode = (downwardAPI ?? projected)?.defaultMode ?? DEFAULT_FILE_MODE;
  const items = (projected?.sources ?? [{ downwardAPI }]).flatMap(({ downwardAPI, ...others }) => {
    const [unsupported] = Object.keys(others);
    if (unsupported) throw new Error(`a projected ${unsupported} is not supported`);
    return downwardAPI?.items ?? [];
  });
  return items.map(({ path, mode = defaultMode, fieldRef, resourceFieldRef }) => ({
    path,
    mode,
    content: resourceFieldRef
      ? resourceValue(node, pod, resourceFieldRef)
      : fieldValue(node, pod, [], fieldRef?.fieldPath ?? ''),
  }));
}

async function prepareVolume(
  scope: Scope,
  node: NodeFacts,
  pod: Pod,
  paths: PodPaths,
  volume: Volume,
): Promise<void> {
  if (volume.hostPath) return prepareHostPath(node.config.hostRoot, volume.hostPath);
  const { path: directory, readOnly: isProjection } = placeOf(paths, volume);
  const stateDirectory = join(paths.plugins, relative(paths.volumes, directory));
  const source = isProjection ? { medium: 'Memory' } : (volume.emptyDir ?? {});
  await prepareEmptyDir(scope, node, pod, source, { directory, stateDirectory });
  if (isProjection) {
    await projectFiles(directory, filesOf(node, pod, volume), pod.spec.securityContext?.fsGroup);
  }
}

/** As with the kubelet, a volume that no container mounts is not made or checked. */
export async function prepareVolumes(
  scope: Scope,
  node: NodeFacts,
  pod: Pod,
  paths: PodPaths,
): Promise<void> {
  const mounts = allContainers(pod).flatMap(({ container }) => container.volumeMounts ?? []);
  const used = new Set(mounts.map(({ name }) => name));
  for (const volume of (pod.spec.volumes ?? []).filter(({ name }) => used.has(name))) {
    scope.throwIfAborted();
    try {
      await prepareVolume(scope, node, pod, paths, volume);
    } catch (error) {
      throw new Error(`volume "${volume.name}": ${messageOf(error)}`, { cause: error });
    }
  }
}

export async function removeVolumes(scope: Scope, paths: PodPaths): Promise<void> {
  const present = await namesIn(paths.directory);
  if (!present.includes('volumes') && !present.includes('volume-subpaths')) return;
  await unmountWithin(scope, paths.subPaths);
  await unmountWithin(scope, paths.volumes);
  // First, so that a volume that is half deleted is not taken for ready.
  await removeTree(paths.plugins);
  for (const plugin of await namesIn(paths.volumes)) {
    for (const name of await namesIn(join(paths.volumes, plugin))) {
      const directory = join(paths.volumes, plugin, name);
      await rmdir(directory).catch((error: unknown) => {
        if (!hasCode(error, 'ENOENT')) return removePodData(scope, directory);
        return undefined;
      });
    }
  }
  await removeTree(paths.subPaths);
  await removeTree(paths.volumes);
}
