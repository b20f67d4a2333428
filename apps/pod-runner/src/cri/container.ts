import type { ContainerDevices } from '@caulk/contracts';
import { LABEL } from '@caulk/cri';
import type { Container } from '@caulk/pod-spec';
import { ContainerConfig, type LinuxContainerResources, type Mount } from '@caulk/proto/cri';
import type { NodeFacts } from '../pod/node-facts.js';
import { type Environment, expandAll } from './environment.js';
import { containerAnnotations, identityLabels, type NumberedPod } from './labels.js';
import { containerResources } from './resources.js';
import { containerSecurity, type Identities, type ResolvedImage } from './security.js';
import { toCriSignal } from './signals.js';

export interface ContainerRequest {
  container: Container;
  restartCount: number;
  /** The sandbox's addresses. A host-network pod gets the node's, whatever this says. */
  podIPs: readonly string[];
  /** The sandbox's. Empty for the runtime's default. */
  runtimeHandler: string;
  image: ResolvedImage;
  /** The image of each image volume that it mounts, by the volume's name. */
  imageVolumes?: ReadonlyMap<string, string>;
  /** For an ephemeral container, the one whose processes it is to see. */
  targetId?: string | undefined;
}

export type Cpuset = Pick<LinuxContainerResources, 'cpusetCpus' | 'cpusetMems'>;

/** What one of a pod's resources gives to a container. */
export interface Contribution extends Identities {
  mounts?: Partial<Mount>[];
  /** From the device plugins. */
  devices?: ContainerDevices | undefined;
  deviceNodes?: ContainerDevices['deviceNodes'];
  cdiDevices?: string[];
  cpuset?: Cpuset;
}

/** Plugins older than CRI's field name their CDI devices in annotations. */
export function cdiNamesOf(devices: Contribution['devices']): string[] {
  const annotated = Object.entries(devices?.annotations ?? {}).flatMap(([key, names]) =>
    key.startsWith('cdi.k8s.io/') ? names.split(',') : [],
  );
  return [...(devices?.cdiDevices ?? []), ...annotated];
}

/** Where a device plugin and the pod set the same thing, the pod's comes later and wins. */
export function toContainerConfig(
  node: NodeFacts,
  podRun: NumberedPod,
  { container, restartCount, image, targetId }: ContainerRequest,
  environment: Environment,
  given: Contribution[],
): ContainerConfig {
  const { pod } = podRun;
  const devices = given.find((each) => each.devices)?.devices;
  const deviceVariables = (devices?.envs ?? []).map(({ name, value }) => [name, value] as const);
  const variables = new Map([...deviceVariables, ...environment]);
  const deviceMounts = (devices?.mounts ?? []).map(({ containerPath, hostPath, readOnly }) => ({
    containerPath,
    hostPath,
    readonly: readOnly,
  }));
  const idMapping = given.find((each) => each.idMapping)?.idMapping;
  const mapped = idMapping && { uidMappings: [idMapping], gidMappings: [idMapping] };
  const identities = { idMapping, groups: given.flatMap(({ groups = [] }) => groups) };
  return ContainerConfig.fromPartial({
    metadata: { name: container.name, attempt: restartCount },
    image: { image: image.ref, userSpecifiedImage: container.image },
    command: expandAll(container.command, variables),
    args: expandAll(container.args, variables),
    workingDir: container.workingDir,
    envs: [...variables].map(([key, value]) => ({ key, value })),
    mounts: [...deviceMounts, ...given.flatMap(({ mounts = [] }) => mounts)].map((mount) => ({
      ...mount,
      ...mapped,
    })),
    devices: [devices, ...given].flatMap((each) => each?.deviceNodes ?? []),
    CDIDevices: [devices, ...given]
      .flatMap((each) => each?.cdiDevices ?? [])
      .map((name) => ({ name })),
    labels: {
      ...identityLabels(node.config.agentId, podRun),
      [LABEL.containerName]: container.name,
    },
    annotations: { ...devices?.annotations, ...containerAnnotations(pod, container, restartCount) },
    logPath: `${container.name}/${restartCount}.log`,
    stdin: container.stdin,
    stdinOnce: container.stdinOnce,
    tty: container.tty,
    stopSignal: toCriSignal(container.lifecycle?.stopSignal),
    linux: {
      resources: {
        ...containerResources(node, pod, container),
        ...given.find((each) => each.cpuset)?.cpuset,
      },
      securityContext: containerSecurity(node, pod, container, image, identities, targetId),
    },
  });
}
