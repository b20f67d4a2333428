import { rmdir } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { allContainers, type Pod, type Volume } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import type { PodPaths } from '../../pod/paths.js';
import { hasCode, namesIn } from '../../host/system/files.js';
import { removePodData, removeTree, unmountWithin } from '../mounts.js';
import { prepareEmptyDir } from './empty-dir.js';
import { prepareHostPath } from './host-path.js';
import { isFilled, type ProjectedFile, projectFiles } from './projection.js';
import type { Turns } from './turns.js';
import { type FileContext, filesOf } from './volume-files.js';

/** The kinds whose files Caulk writes, and the kubelet's directory for each. */
const PROJECTIONS = [
  ['configMap', 'configmap'],
  ['secret', 'secret'],
  ['projected', 'projected'],
  ['downwardAPI', 'downward-api'],
] as const;

export interface VolumePlace {
  /** The path that the runtime is given. */
  path: string;
  /** Caulk made it, so the runtime may relabel it. */
  managed: boolean;
  readOnly: boolean;
}

export interface VolumeContext extends FileContext {
  paths: PodPaths;
  /** By directory, since a refresh may come while a new sandbox is being prepared. */
  writes: Turns;
}

function projectionDirectory(paths: PodPaths, volume: Volume): string | undefined {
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
  return { path: paths.volume('empty-dir', name), managed: true, readOnly: false };
}

/** As with the kubelet, a volume that no container mounts is not made or checked. */
function usedVolumes(pod: Pod): Volume[] {
  const mounts = allContainers(pod).flatMap(({ container }) => container.volumeMounts ?? []);
  const used = new Set(mounts.map(({ name }) => name));
  return (pod.spec.volumes ?? []).filter(({ name }) => used.has(name));
}

function failureOf({ name }: Volume, cause: unknown): Error {
  return new Error(`volume "${name}": ${messageOf(cause)}`, { cause });
}

function write(
  scope: Scope,
  { pod, writes }: VolumeContext,
  directory: string,
  files: ProjectedFile[],
): Promise<void> {
  return writes.take(directory, async () => {
    scope.throwIfAborted();
    await projectFiles(directory, files, pod.spec.securityContext?.fsGroup);
  });
}

async function prepareVolume(scope: Scope, context: VolumeContext, volume: Volume): Promise<void> {
  const { node, pod, paths } = context;
  if (volume.hostPath) return prepareHostPath(node.config.hostRoot, volume.hostPath);
  const { path: directory, readOnly: isProjection } = placeOf(paths, volume);
  const place = {
    directory,
    stateDirectory: join(paths.plugins, relative(paths.volumes, directory)),
  };
  if (!isProjection) return prepareEmptyDir(scope, node, pod, volume.emptyDir ?? {}, place);
  const files = await filesOf(context, volume).catch(async (error: unknown) => {
    // A pod that has its files gets a new sandbox even while the API server is away.
    if (!(await isFilled(directory))) throw error;
  });
  if (!files) return;
  await prepareEmptyDir(scope, node, pod, volume.configMap ? {} : { medium: 'Memory' }, place);
  await write(scope, context, directory, files);
}

export async function prepareVolumes(scope: Scope, context: VolumeContext): Promise<void> {
  for (const volume of usedVolumes(context.pod)) {
    scope.throwIfAborted();
    try {
      await prepareVolume(scope, context, volume);
    } catch (error) {
      throw failureOf(volume, error);
    }
  }
}

/** Resolves to the failure of each volume that stays as it was. */
export async function refreshVolumes(scope: Scope, context: VolumeContext): Promise<Error[]> {
  const failures: Error[] = [];
  for (const volume of usedVolumes(context.pod)) {
    scope.throwIfAborted();
    try {
      const directory = projectionDirectory(context.paths, volume);
      // An empty one may have lost its tmpfs in a reboot, and a Secret must not go to the disk.
      if (!directory || !(await isFilled(directory))) continue;
      await write(scope, context, directory, await filesOf(context, volume));
    } catch (error) {
      failures.push(failureOf(volume, error));
    }
  }
  return failures;
}

/** Frees the memory of a pod's volumes, and with it their Secrets. */
export async function unmountVolumes(scope: Scope, paths: PodPaths): Promise<void> {
  await unmountWithin(scope, paths.subPaths);
  await unmountWithin(scope, paths.volumes);
}

export async function removeVolumes(scope: Scope, paths: PodPaths): Promise<void> {
  const present = await namesIn(paths.directory);
  if (!present.includes('volumes') && !present.includes('volume-subpaths')) return;
  await unmountVolumes(scope, paths);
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
