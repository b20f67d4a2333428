import type { MountRequest, PodVolume, VolumeStats } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Drivers } from './csi/drivers.js';
import type { Layout, Place } from './layout.js';
import type { Metrics } from './metrics.js';
import type { Stagings } from './stagings.js';

export interface Context {
  readonly service: Service;
  /** Its programs are the node's own, also from inside a container. */
  readonly env: Service['env'];
  readonly layout: Layout;
  readonly drivers: Drivers;
  readonly stagings: Stagings;
  readonly metrics: Metrics;
  /** Whether another pod has the same volume mounted. */
  isShared(mounter: Mounter): boolean;
  /** A name may have entered or left `volumes-in-use`. */
  inUseChanged(): void;
}

/** What a run wants of one volume. */
export type Wish = PodVolume & Omit<MountRequest, 'volumes'>;

/** One try at setting a volume up. */
export interface Attempt {
  /** Closes when the pod no longer wants the volume. */
  readonly scope: Scope;
  /** For a call that might still take effect if it were cancelled, and so is left to settle. */
  readonly settling: Scope;
  readonly wish: Wish;
  /** Says what takes the time, should somebody ask. */
  awaiting(what: string): void;
  warn(reason: string, message: string): void;
}

export interface CsiVolume {
  driver: string;
  volumeHandle: string;
}

export type Figures = Omit<VolumeStats, 'time'>;

/** How one kind of volume is given to a pod. Each method is safe to repeat, also after a crash. */
export interface Mounter {
  readonly place: Place;
  /** What the runtime is given. */
  readonly path: string;
  /** The same for all pods that share the volume. Where it is staged, this is its directory. */
  readonly key: string;
  /** Known once a record has been read, or a pod has asked. */
  readonly csi?: (CsiVolume & { inline: boolean; needsAttachment?: boolean }) | undefined;
  /** It may be published, and nothing says which volume it is. */
  readonly isUnidentified?: boolean;
  /** Reads what an earlier process has left. */
  recover?(): Promise<void>;
  setUp(attempt: Attempt): Promise<void>;
  /** For a mounted volume, about once a minute. */
  sync?(attempt: Attempt): Promise<void>;
  /** Needs no spec, and deletes none of the volume's data. */
  tearDown(scope: Scope): Promise<void>;
  measure?(scope: Scope): Promise<Figures | undefined>;
}
