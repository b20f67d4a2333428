import type { DNSConfig, PodSandboxConfig } from '@caulk/proto/cri';
import type { NodeFacts } from '../pod/node-facts.js';
import { identityLabels, type NumberedPod } from './labels.js';
import { kernelHostname, portMappings } from './network.js';
import { sandboxResources } from './resources.js';
import { type Identities, sandboxSecurity } from './security.js';
import { defaultSysctls, podSysctls } from './sysctls.js';

export interface SandboxPlace extends Identities {
  attempt: number;
  logDirectory: string;
  cgroupParent: string;
  dnsConfig?: DNSConfig;
}

export function toSandboxConfig(
  node: NodeFacts,
  podRun: NumberedPod,
  { attempt, logDirectory, cgroupParent, dnsConfig, ...identities }: SandboxPlace,
): PodSandboxConfig {
  const { pod } = podRun;
  const { name, namespace, uid, labels, annotations } = pod.metadata;
  return {
    metadata: { name, namespace, uid, attempt },
    hostname: kernelHostname(pod, node.config.clusterDomain),
    logDirectory,
    dnsConfig,
    portMappings: portMappings(pod),
    // Ours come last, so that no pod can pass for another.
    labels: { ...labels, ...identityLabels(node.config.agentId, podRun) },
    annotations: { ...annotations },
    linux: {
      cgroupParent,
      securityContext: sandboxSecurity(pod, identities),
      sysctls: { ...defaultSysctls(pod, node.config.podSysctls), ...podSysctls(pod) },
      ...sandboxResources(node, pod),
    },
  };
}
