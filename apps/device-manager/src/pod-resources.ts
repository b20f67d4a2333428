import { join } from 'node:path';
import type { Runs } from '@caulk/contracts';
import { GrpcError, implement, status } from '@caulk/grpc';
import { withLocalAuthority } from '@caulk/plugin-client';
import {
  type ContainerDevices,
  type ContainerResources,
  type PodResources,
  PodResourcesListerService,
  type TopologyInfo,
} from '@caulk/proto/podresources';
import type { Clock } from '@caulk/scope';
import { makeOnceThereIsRoom, type Service } from '@caulk/service';
import type { Claims } from './claims/index.js';
import { healthyIds, type Inventory } from './inventory.js';
import type { Ledger } from './ledger.js';
import type { DeviceMetrics, PodResourcesCall } from './metrics.js';
import type { Pinning } from './pinning/index.js';
import type { Pin } from './pinning/pin.js';
import { placedDevices } from './views.js';

const CALLS_PER_SECOND = 100;
const BURST = 10;

/** Its one call has the same messages on the wire as v1's. */
const V1ALPHA1 = {
  list: { ...PodResourcesListerService.list, path: '/v1alpha1.PodResourcesLister/List' },
};

export interface PodResourcesParts {
  inventory: Inventory;
  ledger: Ledger;
  pinning: Pinning | undefined;
  claims: Claims;
  runs: () => Runs | undefined;
  metrics: DeviceMetrics;
}

export async function servePodResources(service: Service, parts: PodResourcesParts): Promise<void> {
  const { inventory, metrics } = parts;
  const { clock, disk, sockets } = service.env;
  const admit = rateLimit(clock);
  const answer = <T>(call: PodResourcesCall, version: string, read: () => T): T => {
    if (!admit()) throw new GrpcError(status.RESOURCE_EXHAUSTED, 'rejected by rate limit');
    let failed = true;
    try {
      const reply = read();
      failed = false;
      return reply;
    } finally {
      metrics.podResources(call, version, failed);
    }
  };
  const runs = (): Runs['runs'] => {
    const known = parts.runs();
    if (!known) throw new GrpcError(status.UNAVAILABLE, 'the pods are not known yet: ask again');
    return known.runs;
  };
  const list = (): { podResources: PodResources[] } => ({
    podResources: runs().map((run) => podResourcesOf(run, parts)),
  });
  const v1 = implement(PodResourcesListerService, {
    list: () => answer('list', 'v1', list),
    get: ({ podName, podNamespace }) =>
      answer('get', 'v1', () => {
        const run = runs().find(
          ({ pod }) => pod.name === podName && pod.namespace === podNamespace,
        );
        if (!run) throw new Error(`pod ${podName} in namespace ${podNamespace} not found`);
        return { podResources: podResourcesOf(run, parts) };
      }),
    getAllocatableResources: () =>
      answer('get_allocatable', 'v1', () => {
        const devices = inventory.resources().flatMap((resource) => {
          const stock = inventory.get(resource);
          return healthyIds(stock).flatMap((id) => {
            return entriesOf(resource, id, stock?.list?.devices.get(id)?.numaNodes ?? []);
          });
        });
        return { devices, ...allocatableOf(service, parts.pinning) };
      }),
  });
  const v1alpha1 = implement(V1ALPHA1, { list: () => answer('list', 'v1alpha1', list) });
  const directory = join(service.config.rootDir, 'pod-resources');
  const path = join(directory, 'kubelet.sock');
  await makeOnceThereIsRoom(service, path, () => {
    disk.now.makeDirectory(directory, 0o750);
    return sockets.serve(service.scope, path, [v1, v1alpha1], {
      wrapConnection: withLocalAuthority,
    });
  });
}

function podResourcesOf(
  { run, pod, containers }: Runs['runs'][number],
  { ledger, inventory, claims, pinning }: PodResourcesParts,
): PodResources {
  const assignments = ledger.of(run)?.assignments ?? [];
  const devicesOf = (name: string): ContainerDevices[] =>
    assignments
      .filter(({ container }) => container === name)
      .flatMap((assignment) =>
        [...placedDevices(inventory, assignment)].flatMap(([id, nodes]) =>
          entriesOf(assignment.resource, id, nodes),
        ),
      );
  return {
    name: pod.name,
    namespace: pod.namespace,
    containers: containers
      .filter(({ kind }) => kind !== 'init')
      .map(({ name }) => ({
        name,
        devices: devicesOf(name),
        ...pinnedOf(pinning?.of(pod.uid, name)),
        dynamicResources: claims.dynamicResources(pod.uid, name),
      })),
  };
}

type Pinned = Pick<ContainerResources, 'cpuIds' | 'memory'>;

function topologyOf(nodes: readonly number[]): TopologyInfo {
  return { nodes: nodes.map((node) => ({ ID: BigInt(node) })) };
}

function pinnedOf(pin: Pin | undefined): Pinned {
  const { cpus = [], nodes = [], memory = {} } = pin ?? {};
  return {
    cpuIds: cpus.map(BigInt),
    memory: Object.entries(memory).map(([memoryType, size]) => ({
      memoryType,
      size: BigInt(size),
      topology: topologyOf(nodes),
    })),
  };
}

function allocatableOf({ config }: Service, pinning: Pinning | undefined): Pinned {
  const { cpus = [], reservedCpus = [], nodes = [] } = pinning?.machine ?? {};
  const exclusive =
    config.cpuManagerPolicy === 'static' ? cpus.filter(({ id }) => !reservedCpus.includes(id)) : [];
  return {
    cpuIds: exclusive.map(({ id }) => BigInt(id)),
    memory: (config.memoryManagerPolicy === 'Static' ? nodes : []).flatMap(({ id, tables }) =>
      Object.entries(tables)
        .filter(([, { allocatable }]) => allocatable > 0)
        .map(([memoryType, { allocatable }]) => ({
          memoryType,
          size: BigInt(allocatable),
          topology: topologyOf([id]),
        })),
    ),
  };
}

function entriesOf(resourceName: string, id: string, nodes: readonly number[]): ContainerDevices[] {
  const topologies = nodes.length > 0 ? nodes.map((node) => topologyOf([node])) : [undefined];
  return topologies.map((topology) => ({ resourceName, deviceIds: [id], topology }));
}

/** A token bucket. It fills by the clock, so it needs no timer. */
function rateLimit(clock: Clock): () => boolean {
  let tokens = BURST;
  let filledAt = clock.monotonic();
  return () => {
    const now = clock.monotonic();
    tokens = Math.min(BURST, tokens + ((now - filledAt) * CALLS_PER_SECOND) / 1000);
    filledAt = now;
    if (tokens < 1) return false;
    tokens--;
    return true;
  };
}
