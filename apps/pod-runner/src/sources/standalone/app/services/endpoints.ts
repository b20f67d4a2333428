import { isIPv4 } from 'node:net';
import type { Pod } from '@caulk/pod-spec';
import { type Service, serviceSelects } from '@caulk/pod-spec/objects';
import type { RunRecord } from '../../../../run/record.js';
import type { Wanted } from '../../feed.js';
import type { Address } from '../state.js';
import { readySinceOf } from '../workloads/observe.js';

export interface Endpoint {
  pod: Pod;
  ip: string;
  isReady: boolean;
}

/** A Service, and the pods behind it, oldest first. */
export interface Served {
  service: Service;
  /** Absent for a headless one. */
  address: Address | undefined;
  endpoints: Endpoint[];
}

/** The pods that are up and will stay. One that is about to be stopped is left out already. */
export function reachable(
  wanted: readonly Wanted[],
  records: readonly RunRecord[],
  nodeIPs: readonly string[],
): Endpoint[] {
  // Not by UID, which an adopted pod has from the kubelet.
  const keyOf = ({ pod: { metadata }, revision }: Wanted): string =>
    `${metadata.namespace}/${metadata.name} ${revision}`;
  const staying = new Set(wanted.filter(({ stop }) => !stop).map(keyOf));
  return records.flatMap((record) => {
    const { pod, phase, sandbox } = record;
    const ip = (pod.spec.hostNetwork ? nodeIPs : sandbox?.ips)?.find((each) => isIPv4(each));
    if (!ip || !sandbox?.up || phase.is !== 'running' || !staying.has(keyOf(record))) return [];
    return { pod, ip, isReady: readySinceOf(record) !== undefined };
  });
}

export function endpointsOf(service: Service, pods: readonly Endpoint[]): Endpoint[] {
  return pods
    .filter(({ pod }) => serviceSelects(service, pod))
    .map((each) => (service.spec.publishNotReadyAddresses ? { ...each, isReady: true } : each));
}

/** The name that a pod has under the Service, if it has one. */
export function hostnameUnder({ metadata }: Service, { spec }: Pod): string | undefined {
  return spec.subdomain === metadata.name ? spec.hostname : undefined;
}
