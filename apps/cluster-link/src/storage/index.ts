import {
  awaitAttachment,
  readCsiDriver,
  readPersistentVolume,
  readVolumeClaim,
  readVolumeSecret,
  recordResize,
} from '@caulk/contracts';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { BoundPods } from '../pods/bound-pods.js';
import { waitForAttachment } from './attachment.js';
import { CsiDrivers } from './csi-drivers.js';
import { CsiNodeKeeper } from './csi-node.js';
import { readClaimOf, readSecret, readVolume } from './read.js';
import { writeResize } from './resize.js';
import { VolumesInUse } from './volumes-in-use.js';

/** All that volumes need of the API server. */
export function serveStorage(context: Context, pods: BoundPods, node: NodeKeeper): void {
  const { api, bus, scope } = context;
  const drivers = new CsiDrivers(context);
  const inUse = new VolumesInUse(context, node);
  // The watch opens with the first driver, so that its first pod does not wait for the list.
  new CsiNodeKeeper(context, node, () => drivers.watch());

  bus.handle(scope, readVolumeClaim, ({ podUid, volume }, call) =>
    readClaimOf(call, api, node, pods.withUid(podUid).pod, volume),
  );
  bus.handle(scope, readPersistentVolume, async ({ name }, call) => ({
    volume: await readVolume(call, api, name),
  }));
  bus.handle(scope, readVolumeSecret, async (ref, call) => ({
    data: await readSecret(call, api, ref),
  }));
  bus.handle(scope, readCsiDriver, async ({ name }, call) => ({
    spec: await drivers.specOf(call, name),
  }));
  bus.handle(scope, awaitAttachment, (volume, call) =>
    waitForAttachment(call, { context, node, inUse }, volume),
  );
  bus.handle(scope, recordResize, async ({ claim, resize }, call) => {
    await writeResize(call, api, claim, resize);
    return null;
  });
}
