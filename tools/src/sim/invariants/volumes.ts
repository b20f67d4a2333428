import { join } from 'node:path';
import { isWithin } from '@caulk/env';
import { type Container, containerNameOf } from '../actors/runtime/state.js';
import { handleOf, needsAttachment, volumeKind } from '../cluster/catalogue.js';
import { type Cluster, nodeVolumeName } from '../cluster/index.js';
import { mountPathOf, uidOf, type VolumeUse } from '../cluster/pods.js';
import type { StoredVolume } from '../cluster/storage.js';
import type { Inode } from '../env/inode.js';
import type { PodSpec } from '../pod-specs.js';
import type { World } from '../world.js';
import { ofCluster } from './cluster-invariant.js';

function isOf(spec: PodSpec, path: string): boolean {
  return path.split('/').includes(uidOf(spec));
}

function volumeFor({ storage }: Cluster, spec: PodSpec, use: VolumeUse): StoredVolume | undefined {
  const kind = volumeKind(use.name);
  if (!kind.inline) return storage.volumes.get(handleOf(kind));
  return [...storage.volumes.values()].find(
    (each) => each.kind === kind && [...each.targets].some((path) => isOf(spec, path)),
  );
}

/** What a container has of persistent and inline volumes, with the path that the runtime was given. */
function usesOf(
  { manifests }: World,
  { sandbox, config, name }: Container,
): (VolumeUse & { hostPath: string })[] {
  const uses = manifests.specOf(sandbox).scheduled?.volumes ?? [];
  return uses
    .filter((use) => !volumeKind(use.name).block || name === 'main')
    .map((use) => {
      const given = [...config.mounts, ...config.devices].find(
        ({ containerPath }) => containerPath === mountPathOf(use),
      );
      return { ...use, hostPath: given?.hostPath ?? '' };
    });
}

/** Each container that starts writes a file in its volumes. Nothing in a volume is ever deleted. */
export const keepsVolumeData = ofCluster('keeps-volume-data', (cluster, world, fail) => {
  const { files, events } = world.kernel;
  const data = new Set<Inode>([...cluster.storage.volumes.values()].map(({ root }) => root));
  world.runtime.events.on('containerStarted', (container) => {
    for (const { name, hostPath } of usesOf(world, container)) {
      if (volumeKind(name).block || files.find(hostPath)?.kind !== 'directory') continue;
      data.add(files.put(join(hostPath, 'data'), 'data'));
    }
  });
  events.on('unlinked', (path, inode) => {
    if (data.has(inode)) fail(`${path} is a volume's data, and was deleted`);
  });
  return {};
});

/** A container gets the very volume that it names, and that stays mounted for its pod while it runs. */
export const hasVolumes = ofCluster('has-volumes', (cluster, world, fail) => {
  const { runtime, manifests } = world;
  const { files } = world.kernel;
  runtime.events.on('containerStarted', (container) => {
    const spec = manifests.specOf(container.sandbox);
    for (const use of usesOf(world, container)) {
      const { root } = volumeFor(cluster, spec, use) ?? {};
      const due = use.subPath && root?.kind === 'directory' ? root.entries.get('part') : root;
      if (!due || files.find(use.hostPath) !== due)
        fail(`${containerNameOf(container)} starts without its volume ${use.name}`);
    }
  });
  let version = files.mountVersion;
  return {
    afterStep() {
      if (version === files.mountVersion) return;
      version = files.mountVersion;
      const mounts = files.mounts.filter(({ path }) => !path.includes('/volume-subpaths/'));
      for (const container of runtime.running) {
        const spec = manifests.specOf(container.sandbox);
        for (const use of usesOf(world, container)) {
          const volume = volumeFor(cluster, spec, use);
          if (!mounts.some(({ path, root }) => root === volume?.root && isOf(spec, path)))
            fail(`${use.name} was unmounted under ${containerNameOf(container)}`);
        }
      }
    },
  };
});

/** Attach, stage, publish, and back again in reverse, with the pod's deletion after its unpublish. */
export const volumeOrder = ofCluster('volume-order', (cluster, { kernel: { files } }, fail) => {
  const { storage } = cluster;
  storage.events.on('changing', (step, { kind, handle, root, stagedAt, targets }) => {
    if (step === 'unstage' && targets.size > 0)
      fail(`${handle} is unstaged while it is published at ${[...targets].join(', ')}`);
    const isStaged = stagedAt !== undefined && (kind.block ?? files.find(stagedAt) === root);
    if (step === 'publish' && kind.driver?.stages && !isStaged)
      fail(`${handle} is published while it is not staged`);
    if ((step !== 'stage' && step !== 'publish') || !needsAttachment(kind)) return;
    const name = nodeVolumeName(kind);
    if (!cluster.attachments.has(name) || !cluster.volumesInUse.has(name))
      fail(`${handle} gets a ${step} before it is attached and in volumesInUse`);
  });
  cluster.events.on('volumesInUseChanged', () => {
    for (const { kind, handle, stagedAt, targets } of storage.volumes.values()) {
      if (!needsAttachment(kind) || cluster.volumesInUse.has(nodeVolumeName(kind))) continue;
      if (stagedAt !== undefined || targets.size > 0)
        fail(`${handle} has left volumesInUse while it is staged or published`);
    }
  });
  cluster.events.on('podReleased', (spec) => {
    const paths = [...storage.volumes.values()].flatMap(({ targets }) => [...targets]);
    const path = paths.find((each) => isOf(spec, each));
    if (path) fail(`${spec.id} is reported as released, and has a volume at ${path}`);
  });
  return {};
});

export const oneWriter = ofCluster('one-writer', ({ storage }, _world, fail) => ({
  afterStep() {
    for (const { kind, handle, targets } of storage.volumes.values()) {
      if (targets.size > 1 && kind.accessMode === 'ReadWriteOncePod')
        fail(`${handle} is for one pod, and is published at ${[...targets].join(' and ')}`);
    }
  },
}));

/** What no unfinished pod wants is taken down, with its record, and what one runs on is expanded. */
export const volumesConverge = ofCluster('volumes-converge', (cluster, world) => ({
  unsettled() {
    const { files } = world.kernel;
    const specs = cluster.unfinished.map(({ spec }) => spec);
    const isWanted = (path: string): boolean => specs.some((spec) => isOf(spec, path));
    const complaints = [...cluster.storage.volumes.values()].flatMap((volume) => {
      const { kind, handle, root, stagedAt, targets } = volume;
      const used = specs.some(({ scheduled }) =>
        scheduled.volumes.some(({ name }) => name === kind.name),
      );
      const mounts = files.mounts.filter((each) => each.root === root).map(({ path }) => path);
      const podsDirectory = join(world.config.rootDir, 'pods');
      const places = [
        ...targets,
        ...mounts.filter((path) => !used || isWithin(podsDirectory, path)),
      ];
      return [
        ...places.filter((path) => !isWanted(path)).map((path) => `${handle} is still at ${path}`),
        ...(!used && stagedAt ? [`${handle} is still staged`] : []),
        ...(!used && cluster.volumesInUse.has(nodeVolumeName(kind))
          ? [`${handle} is still in volumesInUse`]
          : []),
        ...expansionFaults(cluster, world, volume),
      ];
    });
    if (specs.length > 0) return complaints;
    const records = [...files.walk(world.config.rootDir)].filter((path) =>
      path.endsWith('/vol_data.json'),
    );
    return [...complaints, ...records.map((path) => `no pod wants a volume, and ${path} is left`)];
  },
}));

function expansionFaults(
  cluster: Cluster,
  world: World,
  { kind, handle, bytes }: StoredVolume,
): string[] {
  const size = cluster.sizes.get(kind.name);
  if (!size || size.volume === 1) return [];
  if (size.claim > 1 && bytes < BigInt(size.claim) << 30n)
    return [`the claim ${kind.name} shows ${size.claim}Gi, and has not been expanded`];
  if (cluster.storage.refusedInUse.has(handle)) return [];
  const isWritten = world.runtime.running
    .flatMap((container) => usesOf(world, container))
    .some(({ name, readOnly }) => name === kind.name && !readOnly);
  const isPending = size.claim < size.volume && size.resizeStatus !== 'NodeResizeInfeasible';
  return isWritten && isPending ? [`${kind.name} is not expanded to ${size.volume}Gi`] : [];
}
