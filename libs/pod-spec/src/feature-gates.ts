import { allContainers, everyContainer, hasPodResources } from './pod-facts.js';
import type { Pod, Projection } from './types.js';

/** A gate that is not named is on. */
export type FeatureGates = Readonly<Record<string, boolean>>;

interface Gate {
  field: string;
  isUsed(pod: Pod): boolean;
  /** Absent where the pod would be less isolated, or lack data. Then it does not start. */
  drop?(pod: Pod): void;
}

function projects(pod: Pod, kind: keyof Projection): boolean {
  return (pod.spec.volumes ?? []).some(({ projected }) =>
    projected?.sources?.some((source) => source[kind]),
  );
}

const GATES: Record<string, Gate> = {
  ClusterTrustBundleProjection: {
    field: 'clusterTrustBundle',
    isUsed: (pod) => projects(pod, 'clusterTrustBundle'),
  },
  ContainerRestartRules: {
    field: "a container's restartPolicy or restartPolicyRules",
    isUsed: (pod) =>
      allContainers(pod).some(
        ({ container, kind }) => kind !== 'sidecar' && container.restartPolicy,
      ),
    drop(pod) {
      for (const { container, kind } of allContainers(pod)) {
        if (kind !== 'sidecar') delete container.restartPolicy;
        delete container.restartPolicyRules;
      }
    },
  },
  ContainerStopSignals: {
    field: 'lifecycle.stopSignal',
    isUsed: (pod) => allContainers(pod).some(({ container }) => container.lifecycle?.stopSignal),
    drop(pod) {
      for (const { container } of allContainers(pod)) delete container.lifecycle?.stopSignal;
    },
  },
  EnvFiles: {
    field: 'fileKeyRef',
    isUsed: (pod) =>
      everyContainer(pod).some(({ container }) =>
        container.env?.some(({ valueFrom }) => valueFrom?.fileKeyRef),
      ),
  },
  HostnameOverride: {
    field: 'spec.hostnameOverride',
    isUsed: ({ spec }) => spec.hostnameOverride !== undefined,
    drop: ({ spec }) => delete spec.hostnameOverride,
  },
  ImageVolume: {
    field: 'an image volume',
    isUsed: ({ spec }) => (spec.volumes ?? []).some(({ image }) => image),
  },
  PodCertificateRequest: {
    field: 'podCertificate',
    isUsed: (pod) => projects(pod, 'podCertificate'),
  },
  PodLevelResources: { field: 'spec.resources', isUsed: hasPodResources },
  UserNamespacesSupport: {
    field: 'hostUsers: false',
    isUsed: ({ spec }) => spec.hostUsers === false,
  },
};

/** The gates that decide what a pod gets of its spec. */
export const POD_GATES: readonly string[] = Object.keys(GATES);

/** The pod as it runs under these gates. It starts only if nothing is `unsupported`. */
export function withGates(
  given: Pod,
  gates: FeatureGates,
): { pod: Pod; ignored: string[]; unsupported: string[] } {
  const closed = Object.entries(GATES).filter(
    ([name, gate]) => gates[name] === false && gate.isUsed(given),
  );
  const pod = closed.length > 0 ? structuredClone(given) : given;
  const [ignored, unsupported]: [string[], string[]] = [[], []];
  for (const [name, gate] of closed) {
    const cause = `the feature gate ${name} is off`;
    gate.drop?.(pod);
    if (gate.drop) ignored.push(`${gate.field} has no effect: ${cause}`);
    else unsupported.push(`${gate.field} is not supported: ${cause}`);
  }
  return { pod, ignored, unsupported };
}
