import type { Container, Pod, Volume } from '@caulk/pod-spec';
import { manifestOf, plainSpec, type PodSpec, randomSpec } from '../pod-specs.js';
import type { SeededRandom } from '../random.js';
import {
  CLAIM_KINDS,
  NAMESPACE,
  SECRET,
  VOLUME_KINDS,
  type VolumeKind,
  volumeKind,
} from './catalogue.js';

export interface VolumeUse {
  /** One of `VOLUME_KINDS`. */
  name: string;
  subPath?: boolean;
  readOnly?: boolean;
}

/** What only a pod from the API server has. */
export interface Scheduling {
  volumes: VolumeUse[];
  /** Keys of `CLAIM_KINDS`. */
  claims: string[];
  fsGroup?: boolean;
  /** It mounts a token and a Secret. */
  credentials?: boolean;
  /** `main` has resources, and this is its policy for a change in memory. */
  resizePolicy?: 'NotRequired' | 'RestartContainer' | undefined;
}

export type ScheduledSpec = PodSpec & { scheduled: Scheduling };

export function mountPathOf({ name }: VolumeUse): string {
  return `/volumes/${name}`;
}

export function uidOf({ id }: PodSpec): string {
  return `uid-of-${id}`;
}

export function claimNameOf({ id }: PodSpec, kind: string): string {
  return kind === 'own' ? `${id}-own` : kind;
}

/** It has no device and no host port, as no scheduler here keeps two such pods apart. */
export function randomScheduledSpec(
  random: SeededRandom,
  id: string,
  name: string,
  offered: { volumes: VolumeKind[]; claims: string[] },
): ScheduledSpec {
  const spec = randomSpec(random, id, name);
  const volumes = offered.volumes
    .filter(() => random.chance(Math.min(0.7, 2 / offered.volumes.length)))
    .map(({ name, blank }) => ({
      name,
      subPath: random.chance(0.25),
      readOnly: !blank && random.chance(0.15),
    }));
  const resizePolicy = random.pick([
    undefined,
    'NotRequired',
    spec.restartPolicy === 'Always' ? 'RestartContainer' : 'NotRequired',
  ] as const);
  return {
    ...{ ...spec, ownUid: false, hostPort: undefined },
    containers: spec.containers.map((container) => ({ ...container, devices: undefined })),
    scheduled: {
      volumes,
      claims: offered.claims.filter(() => random.chance(0.4)),
      fsGroup: random.chance(0.2),
      credentials: random.chance(0.2),
      // One that grew before it was admitted would preempt others, which no invariant allows for.
      resizePolicy: spec.critical ? undefined : resizePolicy,
    },
  };
}

/** One that makes whatever a node makes once for volumes and claims, and keeps. */
export function plainScheduledSpec(id: string): ScheduledSpec {
  const spec = plainSpec(id);
  return {
    ...spec,
    volumes: [],
    containers: spec.containers
      .slice(0, 1)
      .map((container) => ({ ...container, name: 'main', devices: undefined })),
    scheduled: {
      volumes: VOLUME_KINDS.filter(({ blank }) => !blank).map(({ name }) => ({ name })),
      claims: Object.keys(CLAIM_KINDS),
    },
  };
}

const CREDENTIALS: Volume = {
  name: 'credentials',
  projected: {
    sources: [{ serviceAccountToken: { path: 'token' } }, { secret: { name: SECRET.ref.name } }],
  },
};

export interface Size {
  milliCpu: number;
  memoryMi: number;
}

export function sized({ milliCpu, memoryMi }: Size): Container['resources'] {
  const memory = `${memoryMi}Mi`;
  return { requests: { cpu: `${milliCpu}m`, memory }, limits: { memory } };
}

function volumeOf({ name, readOnly = false }: VolumeUse): Volume {
  const { inline, driver } = volumeKind(name);
  if (!inline || !driver) return { name, persistentVolumeClaim: { claimName: name, readOnly } };
  const nodePublishSecretRef = { name: SECRET.ref.name };
  return { name, csi: { driver: driver.name, readOnly, nodePublishSecretRef } };
}

/** As the API server has it. Every container has the claims and the volumes, but for block ones. */
export function podOf(spec: ScheduledSpec): Pod {
  const { volumes, claims, fsGroup, credentials, resizePolicy } = spec.scheduled;
  const pod = manifestOf(spec) as Pod;
  const isBlock = ({ name }: VolumeUse): boolean => volumeKind(name).block === true;
  const equip = (container: Container): Container => ({
    ...container,
    resources: {
      claims: claims.map((name) => ({ name })),
      ...(resizePolicy && container.name === 'main' && sized({ milliCpu: 100, memoryMi: 64 })),
    },
    resizePolicy: [{ resourceName: 'memory', restartPolicy: resizePolicy ?? 'NotRequired' }],
    volumeDevices: volumes
      .filter((use) => isBlock(use) && container.name === 'main')
      .map((use) => ({ name: use.name, devicePath: mountPathOf(use) })),
    volumeMounts: [
      ...(container.volumeMounts ?? []),
      ...(credentials ? [{ name: CREDENTIALS.name, mountPath: '/credentials' }] : []),
      ...volumes
        .filter((use) => !isBlock(use))
        .map((use) => ({
          name: use.name,
          mountPath: mountPathOf(use),
          ...(use.subPath && { subPath: 'part' }),
        })),
    ],
  });
  const resourceClaimStatuses = claims
    .filter((name) => name === 'own')
    .map((name) => ({ name, resourceClaimName: claimNameOf(spec, name) }));
  return {
    ...pod,
    metadata: { ...pod.metadata, namespace: NAMESPACE, uid: uidOf(spec), generation: 1 },
    spec: {
      ...pod.spec,
      serviceAccountName: 'default',
      ...(fsGroup && { securityContext: { fsGroup: 2000 } }),
      initContainers: pod.spec.initContainers?.map(equip) ?? [],
      containers: pod.spec.containers.map(equip),
      volumes: [
        ...(pod.spec.volumes ?? []),
        ...(credentials ? [CREDENTIALS] : []),
        ...volumes.map(volumeOf),
      ],
      resourceClaims: claims.map((name) =>
        name === 'own'
          ? { name, resourceClaimTemplateName: name }
          : { name, resourceClaimName: name },
      ),
    },
    status: { resourceClaimStatuses },
  };
}
