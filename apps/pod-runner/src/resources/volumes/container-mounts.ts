import { isAbsolute, join } from 'node:path';
import type { ContainerDevices } from '@caulk/contracts';
import { type Container, expand } from '@caulk/pod-spec';
import { ImageSpec, type Mount, MountPropagation } from '@caulk/proto/cri';
import { messageOf, type Scope } from '@caulk/scope';
import type { Environment } from '../../cri/environment.js';
import { subPathFailure } from '../../pod/redaction.js';
import { handlerHas } from '../../runtime/features.js';
import type { NewContainer } from '../resource.js';
import { tmpfsBytes } from './empty-dir.js';
import { prepareHostPath } from './host-path.js';
import { makeNestedMountPoints, type PlacedMount } from './mount-points.js';
import { placeOf, type VolumeContext } from './places.js';
import { bindSubPath } from './sub-path.js';
import { bindSubPathCopy } from './sub-path-copy.js';

type VolumeMount = NonNullable<Container['volumeMounts']>[number];

const PROPAGATIONS = new Map([
  ['HostToContainer', MountPropagation.PROPAGATION_HOST_TO_CONTAINER],
  ['Bidirectional', MountPropagation.PROPAGATION_BIDIRECTIONAL],
]);

function subPathOf(mount: VolumeMount, environment: Environment): string {
  if (!mount.subPathExpr) return mount.subPath ?? '';
  return expand(mount.subPathExpr, (name) => {
    const value = environment.get(name);
    // Left empty, it would show the container the directory above the one that was meant.
    if (!value) throw new Error(`missing value for ${name}`);
    return value;
  });
}

async function isRecursive(
  mount: VolumeMount,
  runtimeCan: () => Promise<boolean>,
): Promise<boolean> {
  const { recursiveReadOnly = 'Disabled', name } = mount;
  if (recursiveReadOnly === 'Disabled') return false;
  if (await runtimeCan()) return true;
  if (recursiveReadOnly === 'IfPossible') return false;
  throw new Error(
    `the runtime cannot make volume "${name}" recursively read-only: use containerd 2.0 or later, or IfPossible`,
  );
}

export async function volumeMounts(
  scope: Scope,
  context: VolumeContext,
  { container, environment, restartCount, runtimeHandler, imageVolumes }: NewContainer,
): Promise<Partial<Mount>[]> {
  const { env, pod, paths, node, runtime, isolated, writes } = context;
  const volumes = new Map(pod.spec.volumes?.map((volume) => [volume.name, volume]));
  const mounts: Partial<Mount>[] = [];
  const placed: PlacedMount[] = [];
  for (const [index, mount] of (container.volumeMounts ?? []).entries()) {
    const { name, mountPath } = mount;
    const volume = volumes.get(name);
    if (!volume) throw new Error(`the pod has no volume "${name}"`);
    const containerPath = isAbsolute(mountPath) ? mountPath : `/${mountPath}`;
    const subPath = subPathOf(mount, environment);
    const failure = (error: unknown): Error => {
      const why = subPathFailure(container, mount.subPathExpr ?? '', messageOf(error));
      return new Error(
        `failed to prepare subPath for volumeMount "${name}" of container "${container.name}": ${why}`,
        { cause: error },
      );
    };
    if (subPath.startsWith('/') || subPath.split('/').includes('..')) {
      throw failure(new Error('it must be a relative path without ".."'));
    }
    if (volume.image) {
      const image = ImageSpec.fromPartial({
        image: imageVolumes?.get(name),
        userSpecifiedImage: volume.image.reference,
      });
      mounts.push({ containerPath, image, imageSubPath: subPath, readonly: true });
      continue;
    }
    const { path, is, readOnly, relabel, name: placeName } = placeOf(context, volume);
    const target = subPath && paths.subPath(placeName, container.name, index);
    const root = is === 'host path' ? node.config.hostRoot : '/';
    const part = { root, volumePath: path, subPath, target };
    // Its file server may have died since the sandbox was made.
    if ((is === 'host path' || is === 'mount') && restartCount > 0)
      await prepareHostPath(isolated, root, { path });
    try {
      if (is === 'projection' && join(path, subPath, '/') !== join(path, '/')) {
        await writes.run(scope, path, () =>
          bindSubPathCopy(scope, env, part, tmpfsBytes(node, pod, {})),
        );
      } else if (target) {
        await bindSubPath(scope, env, isolated, part);
      }
    } catch (error) {
      throw failure(error);
    }
    const place = { containerPath, hostPath: target || path };
    placed.push({ ...place, root: target ? '/' : root, projected: is === 'projection' });
    mounts.push({
      ...place,
      readonly: readOnly || mount.readOnly,
      recursiveReadOnly: await isRecursive(mount, () =>
        handlerHas(scope, runtime, runtimeHandler, 'recursiveReadOnlyMounts'),
      ),
      selinuxRelabel: relabel && node.machine.seLinux,
      propagation: PROPAGATIONS.get(mount.mountPropagation ?? ''),
    });
  }
  await makeNestedMountPoints(isolated, placed);
  return mounts;
}

export function volumeDevices(
  context: VolumeContext,
  container: Container,
): ContainerDevices['deviceNodes'] {
  return (container.volumeDevices ?? []).map(({ name, devicePath }) => {
    const { mounted, readOnly } = context.external.find((each) => each.name === name) ?? {};
    if (!mounted) throw new Error(`volume "${name}" is not a block volume`);
    return {
      containerPath: devicePath,
      hostPath: mounted.path,
      permissions: readOnly ? 'r' : 'mrw',
    };
  });
}
