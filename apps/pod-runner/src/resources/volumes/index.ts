import { join, relative } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { mountsWithin } from '@caulk/node';
import {
  type Container,
  everyContainer,
  isScheduled,
  type Pod,
  referencesOf,
  usedVolumes,
  type Volume,
} from '@caulk/pod-spec';
import { KeyedQueue, messageOf, type Scope } from '@caulk/scope';
import { Reader } from '../../pod/objects.js';
import { PodPaths } from '../../pod/paths.js';
import type { PodResource, PodRun, ResourceContext } from '../resource.js';
import { volumeDevices, volumeMounts } from './container-mounts.js';
import { prepareEmptyDir } from './empty-dir.js';
import { type External, ExternalVolumes } from './external.js';
import { isExternal } from './external-sources.js';
import { prepareHostPath } from './host-path.js';
import { hostPathOf, placeOf, projectionDirectory, type VolumeContext } from './places.js';
import { isFilled, type ProjectedFile, projectFiles } from './projection.js';
import { keepCurrent } from './refresh.js';
import { releaseVolumes } from './release.js';
import { filesOf } from './volume-files.js';

export function volumes(shared: ResourceContext): PodResource {
  const { service, node, runtime, objects } = shared;
  const externals = new ExternalVolumes(shared);
  const { env, config } = service;
  const writes = new KeyedQueue<string>();
  const contextOf = (
    scope: Scope,
    pod: Pod,
    external: External[],
    reader = new Reader(objects, scope, pod),
  ): VolumeContext => {
    const paths = new PodPaths(config, pod.metadata.uid);
    const isolated = env.disk.isolate(scope, pod.metadata.uid);
    return { env, node, runtime, pod, paths, reader, external, isolated, writes };
  };
  return {
    reason: 'FailedMount',

    async prepare(owner, run) {
      const { pod, readySandbox } = run;
      await using scope = owner.child('volumes');
      const context = contextOf(scope, pod, readySandbox ? [] : await externals.mount(scope, run));
      for (const volume of usedVolumes(pod)) {
        // A running pod has the other kinds already, or from an agent that knows more of them.
        if (readySandbox && !volume.emptyDir) continue;
        scope.throwIfAborted();
        await prepareVolume(scope, context, volume).catch((error: unknown) => {
          throw failureOf(volume, error);
        });
      }
    },

    forSandbox: async (scope, run) => ({
      groups: groupsOf(await externals.mount(scope, run, true)),
    }),

    async forContainer(owner, run, request) {
      await using scope = owner.child('volumes');
      const late = lateVolumes(run.pod, request.container);
      // A mount may have gone since the container last ran.
      const external = await (late.length > 0
        ? externals.mountAnew(scope, run)
        : externals.mount(scope, run, request.restartCount === 0));
      const context = contextOf(scope, run.pod, external);
      for (const volume of late) {
        await prepareVolume(scope, context, volume).catch((error: unknown) => {
          throw failureOf(volume, error);
        });
      }
      return {
        mounts: await volumeMounts(scope, context, request),
        deviceNodes: volumeDevices(context, request.container),
        groups: groupsOf(external),
      };
    },

    async maintain(scope, run) {
      const canChange =
        isScheduled(run.pod) ||
        referencesOf(run.pod.spec).some(({ path }) => path[1] === 'volumes');
      if (!canChange) return externals.keepMounted(scope, run);
      scope.task('volume-sync', '', (task) => externals.keepMounted(task, run));
      // What the files show of the pod. A new sandbox's may be from objects that have changed since.
      const basis = ({ pod, readySandbox }: PodRun): unknown => [
        pod.metadata.labels,
        pod.metadata.annotations,
        everyContainer(pod).map(({ container }) => container.resources),
        readySandbox,
      ];
      for (;;) {
        const [{ pod }, before] = [run, basis(run)];
        const refresher = scope.task('volume-refresh', '', (task) =>
          keepCurrent(task, service, objects, pod, (reader) =>
            refreshVolumes(task, contextOf(task, pod, [], reader)),
          ),
        );
        await run.until(scope, () => !isDeepStrictEqual(basis(run), before));
        await refresher.close();
      }
    },

    release: (scope, uid, kept, pod) =>
      releaseVolumes(scope, env, new PodPaths(config, uid), kept, () =>
        externals.unmount(scope, uid, pod),
      ),

    async holders() {
      const pods = (await env.disk.realPath(join(config.rootDir, 'pods'))) ?? '';
      return (pods ? await mountsWithin(env.disk, pods) : []).flatMap((path) => {
        const [uid] = relative(pods, path).split('/');
        return uid ? { uid, kind: 'mount', path } : [];
      });
    },
  };
}

/** Those that only an ephemeral container mounts, which the sandbox was made without. */
function lateVolumes(pod: Pod, container: Container): Volume[] {
  const using = (ephemeralContainers: Container[]): Volume[] =>
    usedVolumes({ ...pod, spec: { ...pod.spec, ephemeralContainers } });
  const early = using([]);
  return using([container]).filter((volume) => !early.includes(volume));
}

function groupsOf(external: readonly External[]): number[] {
  return [...new Set(external.flatMap(({ volume }) => volume.gid ?? []))];
}

function failureOf({ name }: Volume, cause: unknown): Error {
  return new Error(`volume "${name}": ${messageOf(cause)}`, { cause });
}

function project(
  scope: Scope,
  { env, pod, writes }: VolumeContext,
  directory: string,
  files: ProjectedFile[],
): Promise<void> {
  const fsGroup = pod.spec.securityContext?.fsGroup;
  return writes.run(scope, directory, () => projectFiles(env, directory, files, fsGroup));
}

async function prepareVolume(scope: Scope, context: VolumeContext, volume: Volume): Promise<void> {
  const { env, node, isolated } = context;
  const hostPath = hostPathOf(context, volume);
  if (hostPath) return prepareHostPath(isolated, node.config.hostRoot, hostPath);
  if (volume.image || isExternal(volume)) return;
  const { path, is } = placeOf(context, volume);
  if (is === 'empty dir') return prepareEmptyDir(scope, context, volume.emptyDir ?? {}, path);
  const files = await filesOf(context, volume).catch(async (error: unknown) => {
    // A pod that has its files gets a new sandbox even while the API server is away.
    if (!(await isFilled(env.disk, path))) throw error;
  });
  if (!files) return;
  await prepareEmptyDir(scope, context, volume.configMap ? {} : { medium: 'Memory' }, path);
  await project(scope, context, path, files);
}

/** Resolves to the failure of each volume that stays as it was. */
async function refreshVolumes(scope: Scope, context: VolumeContext): Promise<Error[]> {
  const failures: Error[] = [];
  for (const volume of usedVolumes(context.pod)) {
    scope.throwIfAborted();
    try {
      const directory = projectionDirectory(context.paths, volume);
      // An empty one may have lost its tmpfs in a reboot, and a Secret must not go to the disk.
      if (!directory || !(await isFilled(context.env.disk, directory))) continue;
      await project(scope, context, directory, await filesOf(context, volume));
    } catch (error) {
      failures.push(failureOf(volume, error));
    }
  }
  return failures;
}
