import type { ApiObject } from '@caulk/kube-api';

export type Quantities = Record<string, string>;

export interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastHeartbeatTime?: string;
  lastTransitionTime?: string;
}

export interface Taint {
  key: string;
  value?: string;
  effect: string;
}

export interface NodeStatus {
  capacity: Quantities;
  allocatable: Quantities;
  conditions: Condition[];
  addresses: { type: string; address: string }[];
  daemonEndpoints: { kubeletEndpoint: { Port: number } };
  nodeInfo: Record<string, string>;
}

/** As much of a Node as Caulk reads. */
export interface ApiNode extends ApiObject {
  spec?: { podCIDRs?: string[]; providerID?: string; taints?: Taint[] };
  status?: Partial<NodeStatus> & { volumesInUse?: string[]; volumesAttached?: { name: string }[] };
}
