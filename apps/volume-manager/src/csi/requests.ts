import {
  type CsiDriverSpec,
  readVolumeSecret,
  type SecretRef,
  serviceAccountToken,
} from '@caulk/contracts';
import { csiAccessMode } from '@caulk/plugin-client/csi';
import { apiTime } from '@caulk/pod-spec';
import {
  NodeServiceCapability_RPC_Type as Capability,
  type VolumeCapability,
} from '@caulk/proto/csi';
import type { Attempt, Context, Wish } from '../context.js';
import type { Driver } from './drivers.js';

const PREFIX = 'csi.storage.k8s.io/';
const TOKENS_KEY = `${PREFIX}serviceAccount.tokens`;

type Texts = Record<string, string>;

export function capabilityOf(
  { volume, fsGroup }: Pick<Wish, 'volume' | 'fsGroup'>,
  driver: Pick<Driver, 'can'>,
): VolumeCapability {
  const { source, volumeMode, accessModes, mountOptions } = volume;
  const mode = csiAccessMode(accessModes[0], driver.can(Capability.SINGLE_NODE_MULTI_WRITER));
  if (volumeMode === 'Block') return { accessMode: { mode }, block: {} };
  const mount = {
    fsType: ('fsType' in source && source.fsType) || '',
    mountFlags: mountOptions,
    volumeMountGroup: (driver.can(Capability.VOLUME_MOUNT_GROUP) && fsGroup?.toString()) || '',
  };
  return { accessMode: { mode }, mount };
}

/** Whether it falls to the node to give the volume's files to the pod's fsGroup. */
export function needsFsGroup(
  { volume, claim }: Pick<Wish, 'volume' | 'claim'>,
  { fsGroupPolicy }: CsiDriverSpec,
  driver: Pick<Driver, 'can'>,
): boolean {
  const { source, volumeMode, accessModes } = volume;
  if (volumeMode === 'Block' || driver.can(Capability.VOLUME_MOUNT_GROUP)) return false;
  if (fsGroupPolicy === 'File' || fsGroupPolicy === 'None') return fsGroupPolicy === 'File';
  const hasOneNode = !claim || accessModes.some((mode) => mode.startsWith('ReadWriteOnce'));
  return hasOneNode && 'fsType' in source && !!source.fsType;
}

export function podInfoOf({ pod, serviceAccountName, claim }: Wish): Texts {
  return {
    [`${PREFIX}pod.name`]: pod.name,
    [`${PREFIX}pod.namespace`]: pod.namespace,
    [`${PREFIX}pod.uid`]: pod.uid,
    [`${PREFIX}serviceAccount.name`]: serviceAccountName,
    [`${PREFIX}ephemeral`]: String(!claim),
  };
}

/** Read for each call, and kept no longer. */
export async function readSecret(
  { service }: Context,
  { scope: { signal } }: Attempt,
  reference: SecretRef | undefined,
): Promise<Texts> {
  return reference ? (await service.bus.request(readVolumeSecret, reference, { signal })).data : {};
}

export async function readTokens(
  { service }: Context,
  { scope: { signal }, wish }: Attempt,
  { tokenRequests = [] }: CsiDriverSpec,
): Promise<{ entry: Texts; tokens: string[] }> {
  if (tokenRequests.length === 0 || wish.volume.volumeMode === 'Block')
    return { entry: {}, tokens: [] };
  const byAudience = await Promise.all(
    tokenRequests.map(async (wanted) => {
      const request = { podUid: wish.pod.uid, ...wanted };
      const { token, expiresAt } = await service.bus.request(serviceAccountToken, request, {
        signal,
      });
      return [wanted.audience, { token, expirationTimestamp: apiTime(expiresAt) }] as const;
    }),
  );
  return {
    entry: { [TOKENS_KEY]: JSON.stringify(Object.fromEntries(byAudience)) },
    tokens: byAudience.map(([, { token }]) => token),
  };
}
