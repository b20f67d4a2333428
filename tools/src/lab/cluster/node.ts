import type { Scope } from '@caulk/scope';
import { type AgentOptions, type LabAgent, startAgent } from '../agent.js';
import { type LabContainerd, startContainerd } from '../containerd.js';
import { labKubeletConfig, NODE_NAME } from '../kubelet.js';
import type { ControlPlane } from './control-plane.js';
import type { LabNetwork } from './network.js';

export interface JoinOptions extends Omit<AgentOptions, 'containerd' | 'network'> {
  name?: string;
  containerd?: LabContainerd;
  network?: LabNetwork;
  /** Where the node finds the API server, such as behind an `ApiProxy`. */
  server?: string;
  /** In place of one that has the node's identity in it. */
  kubeconfig?: string;
  /** Overrides for `clusterKubeletConfig`. */
  config?: object;
}

export interface ClusterNode {
  name: string;
  agent: LabAgent;
  containerd: LabContainerd;
}

/** A KubeletConfiguration under which the API server, and nobody else, can reach the node. */
export function clusterKubeletConfig(plane: ControlPlane, overrides: object = {}): object {
  return labKubeletConfig({
    address: '0.0.0.0',
    authentication: {
      anonymous: { enabled: false },
      webhook: { enabled: true },
      x509: { clientCAFile: plane.caFile },
    },
    authorization: { mode: 'Webhook' },
    clusterDNS: ['10.96.0.10'],
    clusterDomain: 'cluster.local',
    ...overrides,
  });
}

/** Starts a containerd and an agent with `--kubeconfig`. The Node may not be there yet. */
export async function joinNode(
  scope: Scope,
  plane: ControlPlane,
  options: JoinOptions = {},
): Promise<ClusterNode> {
  const { name = NODE_NAME, args = [] } = options;
  const network = options.network?.path;
  const containerd = options.containerd ?? (await startContainerd(scope, { network }));
  const kubeconfig = options.kubeconfig ?? (await plane.nodeKubeconfig(name, options.server));
  const agent = await startAgent(scope, {
    kubeletConfig: clusterKubeletConfig(plane, options.config),
    ...options,
    containerd,
    network,
    args: ['--hostname-override', name, '--kubeconfig', kubeconfig, ...args],
  });
  return { name, agent, containerd };
}
