import { createHash, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { csiAccessMode } from '@caulk/plugin-client/csi';
import {
  NodeServiceCapability_RPC_Type as Capability,
  type NodePublishVolumeRequest,
  type NodeStageVolumeRequest,
} from '@caulk/proto/csi';
import type { VolumeOrder } from './driver-flags.js';

const NAME = 'caulk-check';

export interface CsiRequests {
  /** Undefined if the volume is not staged. */
  stage: NodeStageVolumeRequest | undefined;
  publish: NodePublishVolumeRequest;
}

const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');

/** What the kubelet would send, with `root` for its directory: some drivers parse the paths. */
export function csiRequests(
  order: VolumeOrder,
  driver: string,
  capabilities: readonly Capability[],
  root: string,
): CsiRequests {
  const { inline, block, secrets, attribute = {}, publishContext = {} } = order;
  const uid = randomUUID();
  const volumeId = order.volumeHandle ?? `csi-${sha256(uid + NAME)}`;
  const csi = join(root, 'plugins/kubernetes.io/csi');
  const staged = !inline && capabilities.includes(Capability.STAGE_UNSTAGE_VOLUME);
  const stagingPath = block
    ? join(csi, 'volumeDevices/staging', NAME)
    : join(csi, driver, sha256(volumeId), 'globalmount');
  const mount = {
    fsType: order.fsType ?? '',
    mountFlags: order.mountOption ?? [],
    volumeMountGroup: '',
  };
  const knowsSingleNode = capabilities.includes(Capability.SINGLE_NODE_MULTI_WRITER);
  const stage = {
    volumeId,
    publishContext,
    secrets,
    stagingTargetPath: staged || block ? stagingPath : '',
    volumeContext: attribute,
    volumeCapability: {
      ...(block ? { block: {} } : { mount }),
      accessMode: { mode: csiAccessMode(order.accessMode, knowsSingleNode) },
    },
  };
  const podInfo = {
    'csi.storage.k8s.io/ephemeral': 'true',
    'csi.storage.k8s.io/pod.name': NAME,
    'csi.storage.k8s.io/pod.namespace': 'default',
    'csi.storage.k8s.io/pod.uid': uid,
    'csi.storage.k8s.io/serviceAccount.name': 'default',
  };
  const publish = {
    ...stage,
    readonly: order.readOnly ?? false,
    volumeContext: { ...(inline && podInfo), ...attribute },
    targetPath: block
      ? join(csi, 'volumeDevices/publish', NAME, uid)
      : join(root, 'pods', uid, 'volumes/kubernetes.io~csi', NAME, 'mount'),
  };
  return { stage: staged ? stage : undefined, publish };
}
