import { dirname, join } from 'node:path';
import { GrpcError, implement, type Implementation, status } from '@caulk/grpc';
import {
  NodeGetVolumeStatsResponse,
  type NodePublishVolumeRequest,
  NodeService,
  NodeServiceCapability_RPC_Type as Capability,
  type NodeStageVolumeRequest,
  VolumeUsage_Unit,
} from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import {
  CONFIDENTIAL,
  CSI_DRIVERS,
  type CsiDriver,
  needsAttachment,
  SECRET,
  volumeKind,
} from '../cluster/catalogue.js';
import { type Cluster, nodeVolumeName } from '../cluster/index.js';
import type { StoredVolume } from '../cluster/storage.js';
import type { World } from '../world.js';
import type { Actor } from './actor.js';
import { driverWork, serveDriver } from './driver-work.js';

/** A block volume's stage mounts nothing, and leaves this in the staging directory. */
const BLOCK_NOTE = 'device.json';
const CONTEXT = {
  ephemeral: 'csi.storage.k8s.io/ephemeral',
  tokens: 'csi.storage.k8s.io/serviceAccount.tokens',
};

export function csiDrivers(cluster: Cluster): Actor[] {
  return Object.entries(CSI_DRIVERS).map(([short, driver]) => ({
    name: `${short}-csi`,
    kind: 'plugin',
    start({ scope }, env, world) {
      const info = { type: 'CSIPlugin', name: driver.name, supportedVersions: ['1.0.0'] };
      return serveDriver(scope, env, world, info, [nodeService(scope, world, cluster, driver)]);
    },
  }));
}

/** It trusts the agent to call in the right order, and leaves the judging to the invariants. */
function nodeService(
  scope: Scope,
  world: World,
  cluster: Cluster,
  driver: CsiDriver,
): Implementation {
  const { files, trace } = world.kernel;
  const { storage } = cluster;
  const work = driverWork(scope, world, cluster);
  const serve =
    <Request extends { volumeId: string }>(method: string, effect: (request: Request) => void) =>
    (request: Request, call: { scope: Scope }): Promise<object> =>
      work(call.scope, { method, subject: request.volumeId, request }, () => effect(request)).then(
        () => ({}),
      );
  const begin = (
    step: 'stage' | 'publish' | 'unpublish' | 'unstage',
    volume: StoredVolume,
    path: string,
  ): void => {
    trace.note(scope.name, `does ${step} of ${volume.handle} at ${path}`);
    storage.events.emit('changing', step, volume);
  };
  const volumeOf = (handle: string): StoredVolume => {
    const volume = storage.volumes.get(handle);
    if (!volume) throw new GrpcError(status.NOT_FOUND, `there is no volume ${handle}`);
    return volume;
  };
  const check = (request: NodeStageVolumeRequest, { kind }: StoredVolume): void => {
    if (driver.wantsSecret && request.secrets.key !== SECRET.key)
      throw new GrpcError(status.UNAUTHENTICATED, 'the secret is wrong');
    const attachment = needsAttachment(kind) && cluster.attachments.get(nodeVolumeName(kind));
    if (attachment && request.publishContext.attachment !== attachment)
      throw new GrpcError(status.NOT_FOUND, 'the publish context is of another attachment');
  };
  const isMountPoint = (path: string): boolean => files.mounts.some((each) => each.path === path);
  const mount = ({ root, path }: StoredVolume, target: string): void => {
    if (path) files.bind(path, target);
    else files.mountRoot(target, root);
  };

  const publish = (request: NodePublishVolumeRequest): void => {
    const { volumeId, targetPath, stagingTargetPath, volumeContext } = request;
    if (driver.spec?.tokenRequests && !volumeContext[CONTEXT.tokens]?.includes(CONFIDENTIAL))
      throw new GrpcError(status.UNAUTHENTICATED, 'there is no token');
    if (volumeContext[CONTEXT.ephemeral] === 'true' && !storage.volumes.has(volumeId))
      storage.create(volumeKind('inline'), volumeId);
    const volume = volumeOf(volumeId);
    check(request, volume);
    begin('publish', volume, targetPath);
    const { block } = volume.kind;
    files.makeDirectory(dirname(targetPath));
    if (!files.find(targetPath)) files.create(targetPath, block ? 'file' : 'directory', 0o750);
    volume.targets.add(targetPath);
    if (isMountPoint(targetPath)) return;
    if (driver.stages && !block) files.bind(stagingTargetPath, targetPath);
    else mount(volume, targetPath);
  };

  const { STAGE_UNSTAGE_VOLUME, GET_VOLUME_STATS, EXPAND_VOLUME } = Capability;
  const capabilities = [
    ...(driver.stages ? [STAGE_UNSTAGE_VOLUME] : []),
    GET_VOLUME_STATS,
    EXPAND_VOLUME,
  ];
  return implement(NodeService, {
    nodeGetInfo: () => ({ nodeId: 'sim', maxVolumesPerNode: 0n, accessibleTopology: undefined }),
    nodeGetCapabilities: () => ({ capabilities: capabilities.map((type) => ({ rpc: { type } })) }),
    nodeStageVolume: serve('stage', (request) => {
      const { volumeId, stagingTargetPath: path } = request;
      const volume = volumeOf(volumeId);
      check(request, volume);
      begin('stage', volume, path);
      files.makeDirectory(path);
      if (volume.kind.block) files.put(join(path, BLOCK_NOTE), '');
      else if (!isMountPoint(path)) mount(volume, path);
      volume.stagedAt = path;
    }),
    nodePublishVolume: serve('publish', publish),
    nodeUnpublishVolume: serve('unpublish', ({ volumeId, targetPath }) => {
      const volume = volumeOf(volumeId);
      begin('unpublish', volume, targetPath);
      if (isMountPoint(targetPath)) files.unmount(targetPath, false);
      files.remove(targetPath);
      volume.targets.delete(targetPath);
      if (volume.kind.inline) storage.volumes.delete(volumeId);
    }),
    nodeUnstageVolume: serve('unstage', ({ volumeId, stagingTargetPath: path }) => {
      const volume = volumeOf(volumeId);
      begin('unstage', volume, path);
      if (isMountPoint(path)) files.unmount(path, false);
      if (volume.kind.block) files.remove(join(path, BLOCK_NOTE));
      if (volume.stagedAt === path) volume.stagedAt = undefined;
    }),
    async nodeExpandVolume(request, call) {
      const { volumeId: subject, volumePath, capacityRange } = request;
      const volume = volumeOf(subject);
      storage.refusedInUse.delete(subject);
      try {
        await work(call.scope, { method: 'expand', subject, request }, () => {
          if (files.find(volumePath) !== volume.root)
            throw new GrpcError(status.NOT_FOUND, `the volume is not at ${volumePath}`);
          const bytes = capacityRange?.requiredBytes ?? 0n;
          if (bytes > volume.bytes) volume.bytes = bytes;
        });
      } catch (error) {
        if (error instanceof GrpcError && error.code === status.FAILED_PRECONDITION)
          storage.refusedInUse.add(subject);
        throw error;
      }
      return { capacityBytes: volume.bytes };
    },
    nodeGetVolumeStats: () =>
      NodeGetVolumeStatsResponse.fromPartial({
        usage: [{ unit: VolumeUsage_Unit.BYTES, total: 1024n, used: 1n, available: 1023n }],
      }),
  });
}
