import type { CsiSource } from '@caulk/contracts';
import type { ObjectMeta } from '@caulk/kube-api';
import type { NodeSelector } from '../pods/fit.js';

// As much of each object as Caulk reads.

interface Meta extends ObjectMeta {
  deletionTimestamp?: string;
  finalizers?: string[];
  ownerReferences?: { uid: string; controller?: boolean }[];
}

export interface ApiClaim {
  metadata: Meta;
  spec: { volumeName?: string };
  status?: {
    phase?: string;
    capacity?: { storage?: string };
    allocatedResourceStatuses?: { storage?: string };
    conditions?: { type: string; status: string; lastTransitionTime?: string }[];
  };
}

export interface ApiVolume {
  metadata: Meta;
  spec: {
    claimRef?: { uid?: string };
    nodeAffinity?: { required?: NodeSelector };
    volumeMode?: 'Filesystem' | 'Block';
    accessModes?: string[];
    mountOptions?: string[];
    capacity?: { storage?: string };
    csi?: Omit<CsiSource, 'kind'>;
    local?: { path: string; fsType?: string };
    nfs?: { server: string; path: string };
    hostPath?: { path: string; type?: string };
  };
}

export interface ApiAttachment {
  metadata: Meta;
  status?: {
    attached?: boolean;
    attachmentMetadata?: Record<string, string>;
    attachError?: { message?: string };
  };
}

export interface CsiNodeEntry {
  name: string;
  nodeID: string;
  topologyKeys?: string[] | null;
  allocatable?: { count?: number };
}

export interface ApiCsiNode {
  metadata: Meta;
  spec: { drivers?: CsiNodeEntry[] | null };
}
