import { hash } from 'node:crypto';
import { join } from 'node:path';
import type { VolumeView } from '@caulk/contracts';
import { quote } from '@caulk/plugin-client';

export type Kind = VolumeView['kind'];

/** Kubernetes' name for each kind. On disk it has `~` for the slash. */
export const PLUGINS: Record<Kind, string> = {
  csi: 'kubernetes.io/csi',
  local: 'kubernetes.io/local-volume',
  nfs: 'kubernetes.io/nfs',
};

/** Directories beside those of the block volumes, and beside those of the drivers. */
export const NOT_BLOCK_VOLUMES = ['publish', 'staging'];
export const NOT_A_DRIVER = 'volumeDevices';

/** One pod's use of one volume, by all that its path shows. */
export interface Place {
  uid: string;
  kind: Kind;
  isBlock: boolean;
  /** The PersistentVolume's name, or an inline volume's in its pod. */
  volume: string;
}

function segment(what: string, name: string, taken: string[] = []): string {
  if (['', '.', '..', ...taken].includes(name) || /[/\p{Cc}]/u.test(name)) {
    throw new Error(`the ${what} ${quote(name)} would lead out of its directory: rename it`);
  }
  return name;
}

/** The kubelet's paths, so that a node can move between the two with its volumes mounted. */
export class Layout {
  readonly pods: string;
  readonly csi: string;
  readonly csiDevices: string;
  readonly localMounts: string;
  readonly localDevices: string;

  constructor(rootDir: string) {
    this.pods = join(rootDir, 'pods');
    this.csi = join(rootDir, 'plugins', PLUGINS.csi);
    this.csiDevices = join(this.csi, NOT_A_DRIVER);
    this.localMounts = join(rootDir, 'plugins', PLUGINS.local, 'mounts');
    this.localDevices = join(rootDir, 'plugins', PLUGINS.local.replace('/', '~'), 'volumeDevices');
  }

  pod(uid: string): string {
    return join(this.pods, segment('pod UID', uid));
  }

  podPlugin({ uid, kind, isBlock }: Omit<Place, 'volume'>): string {
    const plugin = PLUGINS[kind].replace('/', '~');
    return join(this.pod(uid), isBlock ? 'volumeDevices' : 'volumes', plugin);
  }

  /** A directory, or for a block volume a symlink to the device. */
  podVolume(place: Place): string {
    return join(this.podPlugin(place), segment('volume name', place.volume));
  }

  csiVolume(driver: string, volumeHandle: string): string {
    return join(
      this.csi,
      segment('driver name', driver, [NOT_A_DRIVER]),
      hash('sha256', volumeHandle),
    );
  }

  csiDevice(volume: string): string {
    return join(this.csiDevices, segment('block volume name', volume, NOT_BLOCK_VOLUMES));
  }
}
