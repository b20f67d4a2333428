import type { LabelSelector } from '../selectors.js';
import type { PodSpec } from '../types.js';

// The objects of a manifest directory, once they have been validated and have their defaults.

export type Labels = Record<string, string>;

export interface Metadata {
  name: string;
  /** Empty for a PersistentVolume. */
  namespace: string;
  uid: string;
  labels?: Labels;
  annotations?: Labels;
}

interface Of<Kind extends string> {
  apiVersion: string;
  kind: Kind;
  metadata: Metadata;
}

export interface ConfigMap extends Of<'ConfigMap'> {
  data?: Labels;
  binaryData?: Labels;
}

export interface Secret extends Of<'Secret'> {
  type: string;
  /** In base64, with what was given as `stringData`. */
  data?: Labels;
}

interface Storage {
  accessModes: string[];
  storageClassName?: string;
  volumeMode: 'Filesystem' | 'Block';
}

export interface ClaimSpec extends Storage {
  resources: { requests: { storage: string } };
  selector?: LabelSelector;
  volumeName?: string;
}

export interface Claim extends Of<'PersistentVolumeClaim'> {
  spec: ClaimSpec;
}

export interface PersistentVolume extends Of<'PersistentVolume'> {
  spec: Storage & {
    capacity: { storage: string };
    claimRef?: { name: string; namespace: string };
    mountOptions?: string[];
    hostPath?: { path: string; type?: string };
    local?: { path: string; fsType?: string };
    nfs?: { server: string; path: string; readOnly?: boolean };
  };
}

export interface ServicePort {
  name?: string;
  protocol: 'TCP' | 'UDP';
  port: number;
  targetPort: number | string;
  nodePort?: number;
}

export interface Service extends Of<'Service'> {
  spec: {
    type: 'ClusterIP' | 'NodePort' | 'LoadBalancer';
    /** `None` for a headless one. */
    clusterIP?: string;
    externalIPs?: string[];
    externalTrafficPolicy?: string;
    ports?: ServicePort[];
    publishNotReadyAddresses?: boolean;
    selector?: Labels;
    sessionAffinity: string;
  };
}

export interface PodTemplate {
  metadata: { labels?: Labels; annotations?: Labels };
  spec: PodSpec;
}

/** A count, or a percentage of the replicas. */
export type Share = number | string;

export interface Strategy {
  type: 'RollingUpdate' | 'Recreate' | 'OnDelete';
  rollingUpdate?: { maxSurge?: Share; maxUnavailable?: Share; partition?: number };
}

interface Replicated {
  selector: LabelSelector;
  template: PodTemplate;
  minReadySeconds?: number;
}

export interface Deployment extends Of<'Deployment'> {
  spec: Replicated & {
    replicas: number;
    strategy: Strategy;
    paused?: boolean;
    progressDeadlineSeconds: number;
  };
}

export interface DaemonSet extends Of<'DaemonSet'> {
  spec: Replicated & { updateStrategy: Strategy };
}

export interface StatefulSet extends Of<'StatefulSet'> {
  spec: Replicated & {
    replicas: number;
    updateStrategy: Strategy;
    ordinals?: { start?: number };
    podManagementPolicy: 'OrderedReady' | 'Parallel';
    serviceName?: string;
    volumeClaimTemplates?: { metadata: { name: string; labels?: Labels }; spec: ClaimSpec }[];
  };
}

export interface JobSpec {
  template: PodTemplate;
  parallelism: number;
  /** Absent for a work queue, which is done when one pod has succeeded and all have ended. */
  completions?: number;
  completionMode: 'NonIndexed' | 'Indexed';
  backoffLimit: number;
  activeDeadlineSeconds?: number;
  ttlSecondsAfterFinished?: number;
  suspend: boolean;
}

export interface Job extends Of<'Job'> {
  spec: JobSpec;
}

export interface CronJob extends Of<'CronJob'> {
  spec: {
    schedule: string;
    timeZone?: string;
    concurrencyPolicy: 'Allow' | 'Forbid' | 'Replace';
    startingDeadlineSeconds?: number;
    successfulJobsHistoryLimit: number;
    failedJobsHistoryLimit: number;
    suspend: boolean;
    jobTemplate: { metadata?: PodTemplate['metadata']; spec: JobSpec };
  };
}

export type Workload = Deployment | DaemonSet | StatefulSet | Job | CronJob;
export type ManifestObject = ConfigMap | Secret | Claim | PersistentVolume | Service | Workload;
