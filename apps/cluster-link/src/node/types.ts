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

export interface NodeAddress {
  type: string;
  address: string;
}

export interface NodeImage {
  names: string[];
  sizeBytes?: number;
}

export interface NodeHandler {
  name: string;
  features: { recursiveReadOnlyMounts: boolean; userNamespaces: boolean };
}

/** The parts that are optional stay on the Node as they are while Caulk has no word on them. */
export interface NodeStatus {
  capacity: Quantities;
  allocatable: Quantities;
  conditions: Condition[];
  addresses?: NodeAddress[];
  daemonEndpoints: { kubeletEndpoint: { Port: number } };
  nodeInfo: Record<string, string | { capacity: number }>;
  images?: NodeImage[];
  runtimeHandlers?: NodeHandler[];
  features?: { supplementalGroupsPolicy: boolean };
}

/** As much of a Node as Caulk reads. */
export interface ApiNode extends ApiObject {
  spec?: { podCIDRs?: string[]; providerID?: string; taints?: Taint[] };
  status?: Partial<NodeStatus> & { volumesInUse?: string[]; volumesAttached?: { name: string }[] };
}
