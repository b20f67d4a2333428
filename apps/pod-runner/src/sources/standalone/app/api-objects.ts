import type { ApiObject } from '@caulk/contracts';
import { apiTime } from '@caulk/pod-spec';
import {
  type Claim,
  keyOfObject,
  type ManifestObject,
  type PersistentVolume,
  targetPortOf,
} from '@caulk/pod-spec/objects';
import type { Claims } from './claims.js';
import { portKeyOf } from './services/addresses.js';
import { type Endpoint, hostnameUnder, type Served } from './services/endpoints.js';
import type { ObjectRecord } from './state.js';
import { jobView } from './workloads/job.js';
import { jobUid } from './workloads/job-run.js';
import type { Plan } from './workloads/scene.js';

export interface Facts {
  objects: readonly ManifestObject[];
  records: Record<string, ObjectRecord>;
  plans: ReadonlyMap<string, Plan>;
  served: readonly Served[];
  claims: Claims;
}

type Shown = ApiObject & Record<string, unknown>;

/** The objects with their statuses, and those that controllers would have made of them. */
export function apiObjectsOf({ objects, records, plans, served, claims }: Facts): ApiObject[] {
  const dated = (object: ManifestObject): Shown => {
    const { createdAt, generation } = records[keyOfObject(object)] ?? {};
    const creationTimestamp = createdAt === undefined ? undefined : apiTime(createdAt);
    const metadata = {
      ...object.metadata,
      namespace: object.metadata.namespace || undefined,
      creationTimestamp,
      generation,
    };
    return { ...object, metadata };
  };
  const viewsOf = (object: ManifestObject): Shown[] => {
    const key = keyOfObject(object);
    const { generation, jobs = [] } = records[key] ?? {};
    const { namespace, name, uid } = object.metadata;
    const shown = {
      ...dated(object),
      status: { observedGeneration: generation, ...plans.get(key)?.status },
    };
    switch (object.kind) {
      case 'ConfigMap':
      case 'Secret':
        return [dated(object)];
      case 'PersistentVolume':
        return [{ ...shown, ...volumeView(object, claims) }];
      case 'Job':
        return jobs.map((job) => ({ ...shown, ...jobView(job, namespace) }));
      case 'CronJob': {
        const ownerReferences = [
          { apiVersion: object.apiVersion, kind: object.kind, name, uid, controller: true },
        ];
        const made = jobs.map((job) => {
          const { labels, annotations } = job.metadata ?? {};
          const creationTimestamp = apiTime(job.createdAt);
          const metadata = {
            namespace,
            name: job.name,
            uid: jobUid(job, namespace),
            labels,
            annotations,
            creationTimestamp,
            ownerReferences,
          };
          return {
            apiVersion: object.apiVersion,
            kind: 'Job',
            metadata,
            ...jobView(job, namespace),
          };
        });
        return [shown, ...made];
      }
      case 'Service':
      case 'PersistentVolumeClaim':
        return [];
      default:
        return [shown];
    }
  };
  return [
    ...objects.flatMap(viewsOf),
    ...[...claims.declared.values()].map((claim) => ({
      ...dated(claim),
      ...claimView(claim, claims),
    })),
    ...served.flatMap((each) => serviceViews(each, dated(each.service))),
  ];
}

function claimView(claim: Claim, claims: Claims): object {
  const binding = claims.bindingOf(claim);
  if (binding.is === 'pending') return { status: { phase: 'Pending' } };
  const { accessModes, resources } = claim.spec;
  const volume = binding.is === 'volume' ? binding.volume : undefined;
  return {
    spec: { ...claim.spec, volumeName: volume?.metadata.name ?? `pvc-${claim.metadata.uid}` },
    status: { phase: 'Bound', accessModes, capacity: volume?.spec.capacity ?? resources.requests },
  };
}

function volumeView({ metadata, spec }: PersistentVolume, claims: Claims): object {
  const user = claims.userOf(metadata.name);
  const isDeclared =
    user && claims.declared.has(keyOfObject({ kind: 'PersistentVolumeClaim', metadata: user }));
  return {
    spec: {
      ...spec,
      persistentVolumeReclaimPolicy: 'Retain',
      ...(user && { claimRef: { namespace: user.namespace, name: user.name } }),
    },
    status: { phase: user ? (isDeclared ? 'Bound' : 'Released') : 'Available' },
  };
}

/** kubectl's `describe` reads the slices, and before 1.31 the Endpoints. */
function serviceViews({ service, address, endpoints }: Served, shown: Shown): Shown[] {
  const { name, namespace, uid, creationTimestamp, labels } = shown.metadata;
  const { ports = [], clusterIP: asked } = service.spec;
  const clusterIP = asked === 'None' ? asked : address?.clusterIP;
  const spec = {
    ...service.spec,
    ...{ clusterIP, clusterIPs: clusterIP && [clusterIP], ipFamilies: ['IPv4'] },
    ports: ports.map((port) => ({ ...port, nodePort: address?.nodePorts[portKeyOf(port)] })),
  };
  // Pods may have a named port under different numbers.
  const groups = new Map<string, { ports: object[]; members: Endpoint[] }>();
  for (const endpoint of endpoints) {
    const own = ports.flatMap((each) => {
      const port = targetPortOf(each, endpoint.pod);
      return port ? { name: each.name ?? '', protocol: each.protocol, port } : [];
    });
    const group = groups.get(JSON.stringify(own)) ?? { ports: own, members: [] };
    groups.set(JSON.stringify(own), { ...group, members: [...group.members, endpoint] });
  }
  const about = ({ pod }: Endpoint): object => ({
    hostname: hostnameUnder(service, pod),
    targetRef: { kind: 'Pod', namespace, name: pod.metadata.name, uid: pod.metadata.uid },
  });
  const addressesOf = (members: Endpoint[], isReady: boolean): object[] =>
    members
      .filter((each) => each.isReady === isReady)
      .map((each) => ({ ip: each.ip, ...about(each) }));
  const subsets = [...groups.values()].map(({ members, ...group }) => ({
    ...group,
    addresses: addressesOf(members, true),
    notReadyAddresses: addressesOf(members, false),
  }));
  const slices = [...groups.values()].map(({ members, ...group }, index) => ({
    ...{ apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', addressType: 'IPv4', ...group },
    metadata: {
      namespace,
      name: `${name}-${index}`,
      uid: `${uid}-${index}`,
      creationTimestamp,
      labels: { ...labels, 'kubernetes.io/service-name': name },
    },
    endpoints: members.map((each) => ({
      addresses: [each.ip],
      conditions: { ready: each.isReady },
      ...about(each),
    })),
  }));
  const metadata = { namespace, name, uid, creationTimestamp, labels };
  return [
    { ...shown, spec, status: { loadBalancer: {} } },
    { apiVersion: 'v1', kind: 'Endpoints', metadata, subsets },
    ...slices,
  ];
}
