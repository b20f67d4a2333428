import { createHash } from 'node:crypto';
import { type awaitAttachment, uniqueVolumeName } from '@caulk/contracts';
import { apiPath, hasCode } from '@caulk/kube-api';
import { backoffMs, messageOf, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { ApiAttachment } from './types.js';
import { isAttached, type VolumesInUse } from './volumes-in-use.js';

type Volume = ReturnType<typeof awaitAttachment.request.parse>;
type Outcome = ReturnType<typeof awaitAttachment.reply.parse>;

/** Just within the bus's default deadline. */
const PATIENCE_MS = 9_500;
/** A node may not watch a VolumeAttachment. The Node's watch tells of an attach, and this of a failure. */
const POLL = { firstDelayMs: 100, maxDelayMs: 3_200 };
const NOT_IN_USE =
  "Volume has not been added to the list of VolumesInUse in the node's volume status";

interface Parts {
  context: Context;
  node: NodeKeeper;
  inUse: VolumesInUse;
}

function attachmentName({ driver, volumeHandle }: Volume, nodeName: string): string {
  return `csi-${createHash('sha256').update(`${volumeHandle}${driver}${nodeName}`).digest('hex')}`;
}

const waiting = (message: string): Outcome => ({ outcome: 'waiting', message });

/** `listed`: whether the Node's `volumesAttached` has the volume. */
export function attachmentOutcome(
  name: string,
  attachment: ApiAttachment | undefined,
  listed: boolean,
): Outcome {
  const { attached, attachError, attachmentMetadata = {} } = attachment?.status ?? {};
  if (attachment?.metadata.deletionTimestamp) {
    return waiting(`volume attachment is being deleted: waiting for ${name} to be made again`);
  }
  if (attached && listed) return { outcome: 'attached', publishContext: attachmentMetadata };
  if (!attached && attachError) {
    return waiting(`the VolumeAttachment ${name} has failed: ${attachError.message ?? ''}`);
  }
  const cause = !attachment
    ? `there is no VolumeAttachment ${name} yet. If the driver needs none, set attachRequired: false in its CSIDriver`
    : attached
      ? 'check that kube-controller-manager is running'
      : `the driver's attacher has not finished the VolumeAttachment ${name}`;
  return waiting(`Volume not attached according to node status: ${cause}`);
}

async function check(
  scope: Scope,
  { context, node, inUse }: Parts,
  volume: Volume,
): Promise<Outcome> {
  const unique = uniqueVolumeName(volume.driver, volume.volumeHandle);
  try {
    await scope.wait(inUse.sync(), NO_DEADLINE);
  } catch (error) {
    return waiting(`${NOT_IN_USE}: ${messageOf(error)}`);
  }
  if (!node.current?.status?.volumesInUse?.includes(unique)) return waiting(NOT_IN_USE);
  const listed = isAttached(node.current, unique);
  const name = attachmentName(volume, context.config.nodeName);
  try {
    const path = apiPath`/apis/storage.k8s.io/v1/volumeattachments/${name}`;
    return attachmentOutcome(name, await context.api.get<ApiAttachment>(scope, path), listed);
  } catch (error) {
    // The authorizer refuses one that it has not seen.
    if (hasCode(error, 403, 404)) return attachmentOutcome(name, undefined, listed);
    return waiting(`cannot read the VolumeAttachment ${name}: ${messageOf(error)}`);
  }
}

export async function waitForAttachment(
  call: Scope,
  parts: Parts,
  volume: Volume,
): Promise<Outcome> {
  await using scope = call.child('attachment-wait', volume.driver);
  scope.after(PATIENCE_MS, () => scope.end());
  const unique = uniqueVolumeName(volume.driver, volume.volumeHandle);
  const changed = new Wakeup();
  let listed = isAttached(parts.node.current, unique);
  scope.on(parts.node, 'change', () => {
    if (listed === isAttached(parts.node.current, unique)) return;
    listed = !listed;
    changed.notify();
  });
  let outcome = waiting(`${NOT_IN_USE}: the API server has not answered`);
  for (let looks = 1; outcome.outcome === 'waiting'; looks++) {
    try {
      if (looks > 1 && (await changed.wait(scope, backoffMs(POLL, looks - 1)))) looks = 1;
      const seen = await check(scope, parts, volume);
      if (!scope.aborted) outcome = seen;
    } catch (error) {
      if (!scope.aborted) throw error;
      break;
    }
  }
  return outcome;
}
