import { join } from 'node:path';
import { listVolumes, type VolumeView } from '@caulk/contracts';
import { type Filesystem, readFilesystem } from '@caulk/node';
import { apiTime } from '@caulk/pod-spec';
import {
  type FilesystemUsage,
  type LinuxPodSandboxStats,
  type NetworkInterfaceUsage,
  PodSandboxStatsFilter,
} from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { millisecondsOf, numberOf, type PodUsage, type Sample, type Usage } from './sample.js';
import { STATS_TIMEOUT_MS } from './sampler.js';

const VOLUMES_TIMEOUT_MS = 2_000;

/** What a summary has beside CPU and memory. */
export interface Details {
  nodeDisk: Filesystem | undefined;
  imageDisk: Filesystem | undefined;
  images: FilesystemUsage | undefined;
  sandboxes: ReadonlyMap<string | undefined, LinuxPodSandboxStats | undefined>;
  volumes: readonly VolumeView[];
}

export async function readDetails({ signal }: Scope, context: Context): Promise<Details> {
  const { runtime, service } = context;
  const { hostRoot } = service.config;
  const options = { signal, timeoutMs: STATS_TIMEOUT_MS };
  const filter = PodSandboxStatsFilter.fromPartial({});
  const [{ imageFilesystems }, sandboxes, listed] = await Promise.all([
    runtime.image('imageFsInfo', {}, options),
    // containerd fails the whole list for one sandbox that is going, or that has no pod cgroup.
    runtime.call('listPodSandboxStats', { filter }, options).catch(() => undefined),
    // A node that has no such volumes runs no volume-manager.
    service.bus
      .request(listVolumes, null, { signal, timeoutMs: VOLUMES_TIMEOUT_MS })
      .catch(() => undefined),
  ]);
  const [images] = imageFilesystems;
  return {
    nodeDisk: readFilesystem(service.env, service.stateDir),
    imageDisk: images?.fsId && readFilesystem(service.env, join(hostRoot, images.fsId.mountpoint)),
    images,
    sandboxes: new Map(sandboxes?.stats.map(({ attributes, linux }) => [attributes?.id, linux])),
    volumes: listed?.volumes ?? [],
  };
}

function usageOf({ startTime, cpu, memory }: Usage): object {
  return {
    startTime: apiTime(startTime),
    cpu: { ...cpu, time: apiTime(cpu.time) },
    memory: { ...memory, time: apiTime(memory.time) },
  };
}

/** The runtime measures disk use now and then. Until its first time there is no figure. */
function shareOf(
  disk: Filesystem | undefined,
  used: FilesystemUsage | undefined,
): object | undefined {
  if (!used?.timestamp) return undefined;
  return {
    time: apiTime(millisecondsOf(used.timestamp)),
    ...disk,
    usedBytes: numberOf(used.usedBytes),
    inodesUsed: numberOf(used.inodesUsed),
  };
}

function trafficOf({ name, rxBytes, rxErrors, txBytes, txErrors }: NetworkInterfaceUsage): object {
  return {
    name,
    rxBytes: numberOf(rxBytes),
    rxErrors: numberOf(rxErrors),
    txBytes: numberOf(txBytes),
    txErrors: numberOf(txErrors),
  };
}

function volumesOf(podUid: string, volumes: readonly VolumeView[] = []): object[] | undefined {
  const measured = volumes.flatMap(({ pod, name, claim, stats }) =>
    pod?.uid === podUid && name !== undefined && stats
      ? { ...stats, time: apiTime(stats.time), name, pvcRef: claim }
      : [],
  );
  return measured.length > 0 ? measured : undefined;
}

function podOf(pod: PodUsage, details: Details | undefined): object {
  const { network, process } = details?.sandboxes.get(pod.sandboxId) ?? {};
  return {
    podRef: pod.podRef,
    ...usageOf(pod),
    containers: pod.containers.map((container) => ({
      name: container.name,
      ...usageOf(container),
      rootfs: details && shareOf(details.imageDisk, container.writableLayer),
    })),
    network: network?.defaultInterface && {
      time: apiTime(network.timestamp ? millisecondsOf(network.timestamp) : pod.cpu.time),
      ...trafficOf(network.defaultInterface),
      interfaces: (network.interfaces.length > 0
        ? network.interfaces
        : [network.defaultInterface]
      ).map(trafficOf),
    },
    volume: volumesOf(pod.podRef.uid, details?.volumes),
    process_stats: process?.processCount && { process_count: numberOf(process.processCount) },
  };
}

/** The kubelet's `stats/v1alpha1` Summary. A figure that is not known is left out, never 0. */
export function summaryOf(nodeName: string, { node, pods }: Sample, details?: Details): object {
  return {
    node: {
      nodeName,
      ...usageOf(node),
      fs: details?.nodeDisk && { time: apiTime(node.cpu.time), ...details.nodeDisk },
      runtime: details && { imageFs: shareOf(details.imageDisk, details.images) },
    },
    pods: pods.map((pod) => podOf(pod, details)),
  };
}
