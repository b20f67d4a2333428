import {
  awaitAttachment,
  type PersistentVolume,
  readCsiDriver,
  readPersistentVolume,
  readVolumeClaim,
  recordResize,
  uniqueVolumeName,
  volumesInUseSnapshot,
} from '@caulk/contracts';
import { Wakeup } from '@caulk/scope';
import {
  CSI_DRIVERS,
  NAMESPACE,
  sourceOf,
  VOLUME_KINDS,
  type VolumeKind,
  volumeKind,
} from '../../cluster/catalogue.js';
import type { VolumeSize } from '../../cluster/index.js';
import type { Link } from './link.js';

const ATTACHMENT_PATIENCE_MS = 10_000;

export function linkStorage(link: Link): void {
  const { scope, bus, cluster, answer, podWith } = link;
  const sizeOf = (name: string): VolumeSize => {
    const size = cluster.sizes.get(name);
    if (!size) throw new Error(`there is no claim ${name}`);
    return size;
  };
  const persistentVolumeOf = (kind: VolumeKind): PersistentVolume => ({
    name: `pv-${kind.name}`,
    source: sourceOf(kind),
    volumeMode: kind.block ? 'Block' : 'Filesystem',
    accessModes: [kind.accessMode],
    mountOptions: [],
    capacity: `${sizeOf(kind.name).volume}Gi`,
  });

  answer(readVolumeClaim, ({ podUid, volume: name }) => {
    podWith(podUid);
    const { claim, version, resizeStatus } = sizeOf(name);
    const identity = { namespace: NAMESPACE, name, uid: `claim-${name}` };
    return {
      claim: { ...identity, resourceVersion: `${version}`, capacity: `${claim}Gi`, resizeStatus },
      volume: persistentVolumeOf(volumeKind(name)),
    };
  });
  answer(readPersistentVolume, ({ name }) => ({
    volume: VOLUME_KINDS.filter(({ inline }) => !inline)
      .map(persistentVolumeOf)
      .find((each) => each.name === name),
  }));
  bus.handle(scope, readCsiDriver, ({ name }) => ({
    spec: Object.values(CSI_DRIVERS).find((each) => each.name === name)?.spec,
  }));
  answer(recordResize, ({ claim, resize }) => {
    const size = sizeOf(claim.name);
    if (resize.step === 'begun') {
      if (claim.resourceVersion !== `${size.version}`) throw new Error('the claim has changed');
      size.resizeStatus = 'NodeResizeInProgress';
    } else if (resize.step === 'finished') {
      size.claim = parseInt(resize.capacity);
      // The resizer starts again on a claim that is still too small.
      size.resizeStatus = size.claim < size.volume ? 'NodeResizePending' : undefined;
    } else if (resize.infeasible) {
      size.resizeStatus = 'NodeResizeInfeasible';
    }
    size.version++;
    return null;
  });
  linkAttachments(link);
}

function linkAttachments({ scope, bus, cluster, answer, keep }: Link): void {
  const write = (): void => {
    if (!inUse.current) return;
    const { volumes, incomplete } = inUse.current;
    const isListed = (name: string): boolean =>
      cluster.volumesInUse.has(name) || cluster.attachments.has(name);
    const names = volumes.flatMap(({ name, needsAttachment }) =>
      (needsAttachment ?? isListed(name)) ? name : [],
    );
    cluster.setVolumesInUse(new Set([...names, ...(incomplete ? cluster.volumesInUse : [])]));
  };
  const inUse = bus.follow(scope, volumesInUseSnapshot, keep('volumes-in-use', write));

  answer(awaitAttachment, async ({ driver, volumeHandle }, call) => {
    const name = uniqueVolumeName(driver, volumeHandle);
    await inUse.refresh();
    const changed = new Wakeup();
    call.on(cluster.events, 'changed', () => call.after(0, changed.notify));
    do {
      if (cluster.reachable) write();
      const attachment = cluster.attachments.get(name);
      if (cluster.reachable && cluster.volumesInUse.has(name) && attachment)
        return { outcome: 'attached' as const, publishContext: { attachment } };
    } while (await changed.wait(call, ATTACHMENT_PATIENCE_MS));
    return { outcome: 'waiting' as const, message: `${name} is not attached` };
  });
}
