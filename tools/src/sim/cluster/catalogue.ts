import type { CsiDriverSpec, PersistentVolume } from '@caulk/contracts';

export const NAMESPACE = 'default';
/** Every secret and token begins with this. */
export const CONFIDENTIAL = 'c0nf1dent1al';
export const SECRET = { ref: { namespace: NAMESPACE, name: 'login' }, key: `${CONFIDENTIAL}-key` };
/** Where volumes that are directories of the node's own disk lie. */
export const VOLUME_DIRECTORY = '/storage';

/** What a volume's files are on. A `directory` is bound from the node's own file system. */
export type Medium = 'disk' | 'file server' | 'directory';

export interface CsiDriver {
  name: string;
  medium: Medium;
  stages: boolean;
  wantsSecret: boolean;
  /** Its CSIDriver object, if it has one. */
  spec: CsiDriverSpec | undefined;
}

export const CSI_DRIVERS = {
  disk: {
    ...{ name: 'disk.sim.example', medium: 'disk', stages: true, wantsSecret: true },
    spec: { attachRequired: true, fsGroupPolicy: 'File' },
  },
  direct: {
    ...{ name: 'direct.sim.example', medium: 'disk', stages: false, wantsSecret: false },
    spec: undefined,
  },
  directory: {
    ...{ name: 'directory.sim.example', medium: 'directory', stages: true, wantsSecret: false },
    spec: { attachRequired: false },
  },
  share: {
    ...{ name: 'share.sim.example', medium: 'file server', stages: false, wantsSecret: true },
    spec: {
      attachRequired: false,
      podInfoOnMount: true,
      requiresRepublish: true,
      fsGroupPolicy: 'File',
      tokenRequests: [{ audience: 'share' }],
      volumeLifecycleModes: ['Persistent', 'Ephemeral'],
    },
  },
} satisfies Record<string, CsiDriver>;

export interface VolumeKind {
  /** Its name in pods, and its claim's. */
  name: string;
  medium: Medium;
  driver?: CsiDriver;
  accessMode: 'ReadWriteOnce' | 'ReadWriteOncePod' | 'ReadWriteMany';
  /** It is written into the pod, and has no claim. */
  inline?: boolean;
  block?: boolean;
  /** It has no file system until a pod needs one. */
  blank?: boolean;
}

function csi(name: string, driver: CsiDriver, more?: Partial<VolumeKind>): VolumeKind {
  return { name, driver, medium: driver.medium, accessMode: 'ReadWriteOnce', ...more };
}

export const VOLUME_KINDS: VolumeKind[] = [
  csi('staged', CSI_DRIVERS.disk),
  csi('exclusive', CSI_DRIVERS.disk, { accessMode: 'ReadWriteOncePod' }),
  csi('direct', CSI_DRIVERS.direct),
  csi('bound', CSI_DRIVERS.directory),
  csi('share', CSI_DRIVERS.share, { accessMode: 'ReadWriteMany' }),
  csi('inline', CSI_DRIVERS.share, { inline: true }),
  csi('block', CSI_DRIVERS.disk, { block: true }),
  csi('direct-block', CSI_DRIVERS.direct, { block: true }),
  { name: 'local', medium: 'directory', accessMode: 'ReadWriteOnce' },
  { name: 'local-disk', medium: 'disk', accessMode: 'ReadWriteOnce' },
  { name: 'blank-disk', medium: 'disk', accessMode: 'ReadWriteOnce', blank: true },
  { name: 'local-block', medium: 'disk', accessMode: 'ReadWriteOnce', block: true },
  { name: 'nfs', medium: 'file server', accessMode: 'ReadWriteMany' },
];

export function volumeKind(name: string): VolumeKind {
  const kind = VOLUME_KINDS.find((each) => each.name === name);
  if (!kind) throw new Error(`there is no volume ${name}`);
  return kind;
}

export function needsAttachment({ driver, inline }: VolumeKind): boolean {
  return driver !== undefined && !inline && driver.spec?.attachRequired !== false;
}

export function handleOf({ name }: VolumeKind): string {
  return `handle-of-${name}`;
}

export function sourceOf(kind: VolumeKind): PersistentVolume['source'] {
  const { driver, medium } = kind;
  const volumeHandle = handleOf(kind);
  if (driver) {
    const ref = driver.wantsSecret ? SECRET.ref : undefined;
    const secrets = { nodeStageSecretRef: ref, nodePublishSecretRef: ref };
    return { kind: 'csi', driver: driver.name, volumeHandle, fsType: 'ext4', ...secrets };
  }
  if (medium === 'file server') return { kind: 'nfs', server: 'files', path: `/${volumeHandle}` };
  return {
    kind: 'local',
    path: `${medium === 'disk' ? '/dev' : VOLUME_DIRECTORY}/${volumeHandle}`,
  };
}

export const DRA_DRIVERS = ['gpu.sim.example', 'link.sim.example'] as const;

/** The drivers of each claim. `own` is made from a template for each pod, and the others are shared. */
export const CLAIM_KINDS: Record<string, readonly string[]> = {
  single: [DRA_DRIVERS[0]],
  pair: DRA_DRIVERS,
  own: [DRA_DRIVERS[1]],
};

export function cdiNameOf(driver: string, claimUid: string): string {
  return `${driver}/device=${claimUid}`;
}

/** The runtime reads it when a container starts. A reboot takes it. */
export function cdiFileOf(cdiName: string): string {
  return `/run/cdi/${cdiName.replace('/', '-')}.json`;
}
