import { EventEmitter } from 'node:events';
import type { Inode } from '../env/inode.js';
import type { Kernel } from '../env/kernel.js';
import { handleOf, VOLUME_DIRECTORY, VOLUME_KINDS, type VolumeKind } from './catalogue.js';

/** A volume as its storage system knows it. That outlasts its driver, and a reboot. */
export interface StoredVolume {
  kind: VolumeKind;
  handle: string;
  /** Its top directory, or the device of a block volume. */
  root: Inode;
  /** Where the node has it without a mount, if anywhere. */
  path: string | undefined;
  /** From the start of a stage until the end of an unstage. */
  stagedAt: string | undefined;
  /** The same for each publish. */
  targets: Set<string>;
  /** How far the node has expanded it. */
  bytes: bigint;
}

interface StorageEvents {
  /** A driver is about to do this. */
  changing: [step: 'stage' | 'publish' | 'unpublish' | 'unstage', volume: StoredVolume];
}

/** What the drivers keep. */
export class Storage {
  readonly events = new EventEmitter<StorageEvents>();
  /** By handle. An inline volume is here while it is published. */
  readonly volumes = new Map<string, StoredVolume>();
  /** The CDI names of the claims that are prepared. */
  readonly prepared = new Set<string>();
  /** Those that the agent has asked for since its checkpoint was last damaged. */
  readonly onRecord = new Set<string>();
  /** The handles whose last expansion was refused as "not while in use". */
  readonly refusedInUse = new Set<string>();
  readonly #kernel: Kernel;

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
    kernel.files.makeDirectory(VOLUME_DIRECTORY);
    for (const kind of VOLUME_KINDS) if (!kind.inline) this.create(kind, handleOf(kind));
    kernel.files.journal.sync();
  }

  create(kind: VolumeKind, handle: string): StoredVolume {
    const { files } = this.#kernel;
    const { medium, block, blank, driver } = kind;
    const device = `/dev/${handle}`;
    const path = block
      ? device
      : medium === 'directory'
        ? `${VOLUME_DIRECTORY}/${handle}`
        : undefined;
    const root = path
      ? files.create(path, block ? 'block device' : 'directory', 0o755)
      : files.newFileSystem(medium === 'disk' ? 'ext4' : 'nfs');
    if (!driver && !path) {
      if (medium === 'disk') files.create(device, 'block device', 0o660);
      files.mountable.set(medium === 'disk' ? device : `files:/${handle}`, {
        root,
        formatted: !blank,
      });
    }
    const use = { stagedAt: undefined, targets: new Set<string>(), bytes: 0n };
    const volume = { kind, handle, root, path, ...use };
    this.volumes.set(handle, volume);
    return volume;
  }
}
