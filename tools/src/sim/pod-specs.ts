import { RESOURCES } from './actors/device-plugin.js';
import { type Behaviour, commandOf, FOREVER, PROBE_COMMAND } from './actors/runtime/behaviour.js';
import type { Scheduling } from './cluster/pods.js';
import { FILE_SERVER } from './env/machine.js';
import type { SeededRandom } from './random.js';

/** It tells the invariants which manifest a sandbox was made from. */
export const SPEC_LABEL = 'sim/spec';
/** Where containers mount their emptyDirs. */
export const DATA_PATHS = { disk: '/data', memory: '/memory' };

export interface ContainerSpec {
  name: string;
  kind: 'init' | 'sidecar' | 'app';
  behaviour: Behaviour;
  devices?: { resource: string; count: number } | undefined;
  /** More fields of its manifest. */
  fields: object;
}

export interface PodSpec {
  id: string;
  name: string;
  /** Given by the manifest, so that it stays when the manifest is edited. */
  ownUid: boolean;
  restartPolicy: 'Always' | 'OnFailure' | 'Never';
  graceSeconds: number;
  critical: boolean;
  hostPort: number | undefined;
  /** It is Guaranteed, and `main` and `setup` ask for whole CPUs. */
  pinned?: boolean;
  volumes: (keyof typeof VOLUMES)[];
  containers: ContainerSpec[];
  /** Absent for a static pod. */
  scheduled?: Scheduling;
}

export const DISK_LIMIT_BYTES = 20 * 2 ** 20;
/** What each container of a pinned pod asks for, in millicores. */
export const PINNED_CPU: Record<string, number> = {
  setup: 2000,
  main: 1000,
  sidecar: 100,
  second: 100,
};

const VOLUMES = {
  disk: {
    source: { emptyDir: { sizeLimit: String(DISK_LIMIT_BYTES) } },
    mount: { mountPath: DATA_PATHS.disk },
  },
  memory: { source: { emptyDir: { medium: 'Memory' } }, mount: { mountPath: DATA_PATHS.memory } },
  scratch: { source: { emptyDir: {} }, mount: { mountPath: '/scratch', subPath: 'a/b' } },
  host: {
    source: { hostPath: { path: '/srv/host', type: 'DirectoryOrCreate' } },
    mount: { mountPath: '/host', subPath: 'part' },
  },
  shared: {
    source: { hostPath: { path: FILE_SERVER, type: 'Directory' } },
    mount: { mountPath: '/shared' },
  },
  facts: {
    source: {
      downwardAPI: { items: [{ path: 'name', fieldRef: { fieldPath: 'metadata.name' } }] },
    },
    mount: { mountPath: '/facts' },
  },
};

const PROBE = { exec: { command: PROBE_COMMAND }, periodSeconds: 10 };

export function randomSpec(random: SeededRandom, id: string, name: string): PodSpec {
  const restartPolicy = random.pick(['Always', 'Always', 'OnFailure', 'Never'] as const);
  const devices = random.chance(0.5)
    ? { resource: random.pick(RESOURCES).name, count: 1 + random.integer(2) }
    : undefined;
  const container = (name: string, kind: ContainerSpec['kind']): ContainerSpec => {
    const ends = kind === 'app' && random.chance(restartPolicy === 'Always' ? 0.15 : 0.6);
    const behaviour = {
      runSeconds:
        kind === 'init' ? random.integer(4) : ends ? random.pick([0, 2, 20, 60]) : FOREVER,
      exitCode: ends ? random.integer(2) : 0,
      stopSeconds: random.pick([0, 0, 3, FOREVER]),
    };
    const hasDevices = name === 'main' || (kind === 'init' && random.chance(0.5));
    const fields = kind === 'init' ? {} : randomFields(random);
    return { name, kind, behaviour, fields, devices: hasDevices ? devices : undefined };
  };
  return {
    id,
    name,
    ownUid: random.chance(0.25),
    restartPolicy,
    graceSeconds: random.pick([1, 5, 30]),
    critical: random.chance(0.2),
    hostPort: random.chance(0.25) ? random.pick([80, 443]) : undefined,
    volumes: (Object.keys(VOLUMES) as PodSpec['volumes']).filter((volume) =>
      random.chance(volume === 'disk' ? 0.7 : 0.25),
    ),
    containers: [
      ...(random.chance(0.3) ? [container('setup', 'init')] : []),
      ...(random.chance(0.25) ? [container('sidecar', 'sidecar')] : []),
      container('main', 'app'),
      ...(random.chance(0.25) ? [container('second', 'app')] : []),
    ],
  };
}

function randomFields(random: SeededRandom): object {
  const hook = (longest: number): object =>
    random.pick([
      { sleep: { seconds: 1 } },
      { exec: { command: ['sleep', String(random.pick([0, 2, longest]))] } },
    ]);
  return {
    ...(random.chance(0.2) && { livenessProbe: PROBE }),
    ...(random.chance(0.15) && { readinessProbe: PROBE }),
    ...(random.chance(0.1) && { startupProbe: PROBE }),
    ...(random.chance(0.1) && { imagePullPolicy: 'Always' }),
    lifecycle: {
      ...(random.chance(0.25) && { preStop: hook(FOREVER) }),
      ...(random.chance(0.15) && { postStart: hook(10) }),
    },
  };
}

/** One that makes whatever a node makes once and keeps. */
export function plainSpec(id: string): PodSpec {
  const behaviour = { runSeconds: FOREVER, exitCode: 0, stopSeconds: 0 };
  return {
    ...{ id, name: id, ownUid: false, restartPolicy: 'Always', graceSeconds: 1 },
    ...{
      critical: false,
      hostPort: undefined,
      volumes: Object.keys(VOLUMES) as PodSpec['volumes'],
    },
    containers: RESOURCES.map(({ name: resource }, index) => ({
      ...{ name: `c${index}`, kind: 'app', behaviour, fields: {} },
      devices: { resource, count: 1 },
    })),
  };
}

export function manifestOf(spec: PodSpec): object {
  const { name, hostPort, volumes } = spec;
  const toContainer = ({ name, kind, behaviour, devices, fields }: ContainerSpec): object => ({
    name,
    image: `registry.example/${kind}:1`,
    command: commandOf(behaviour),
    ...(kind === 'sidecar' && { restartPolicy: 'Always' }),
    ...(name === 'main' && hostPort && { ports: [{ containerPort: 8080, hostPort }] }),
    resources: {
      limits: {
        ...(devices && { [devices.resource]: devices.count, memory: '64Mi' }),
        ...(spec.pinned && { cpu: `${PINNED_CPU[name] ?? 0}m`, memory: '64Mi' }),
      },
    },
    volumeMounts: volumes.map((volume) => ({ name: volume, ...VOLUMES[volume].mount })),
    ...fields,
  });
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name,
      labels: { [SPEC_LABEL]: spec.id },
      ...(spec.ownUid && { uid: `uid-of-${name}` }),
    },
    spec: {
      restartPolicy: spec.restartPolicy,
      terminationGracePeriodSeconds: spec.graceSeconds,
      ...(spec.critical && { priorityClassName: 'system-node-critical' }),
      initContainers: spec.containers.filter(({ kind }) => kind !== 'app').map(toContainer),
      containers: spec.containers.filter(({ kind }) => kind === 'app').map(toContainer),
      volumes: volumes.map((volume) => ({ name: volume, ...VOLUMES[volume].source })),
    },
  };
}
