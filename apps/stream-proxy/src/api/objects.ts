import { type ApiObject, objectsSnapshot } from '@caulk/contracts';
import type { PodSpec } from '@caulk/pod-spec';
import type { Labels, LabelSelector, Service } from '@caulk/pod-spec/objects';
import type { Context } from '../context.js';
import { type Cell, type Columns, fieldOf, type Resource } from './resource.js';
import { Age, age, Name, since } from './table.js';

type Shape<T> = ApiObject & T;
type Condition = { type: string; status: string };
type Described = Pick<Resource, 'apiVersion' | 'kind' | 'plural' | 'columns'> & Partial<Resource>;

const MODES: Labels = {
  ReadWriteOnce: 'RWO',
  ReadOnlyMany: 'ROX',
  ReadWriteMany: 'RWX',
  ReadWriteOncePod: 'RWOP',
};

const at =
  (path: string) =>
  (object: ApiObject): Cell =>
    fieldOf(object, path);
const outOf =
  (part: string, whole: string) =>
  (object: ApiObject): Cell =>
    `${String(fieldOf(object, part))}/${String(fieldOf(object, whole) ?? 1)}`;
const joined = (items: (string | number)[] = []): Cell => items.join() || undefined;
const labelsText = (labels: Labels = {}): Cell =>
  joined(Object.entries(labels).map((pair) => pair.join('=')));
const holding = (conditions: Condition[] = []): string[] =>
  conditions.filter(({ status }) => status === 'True').map(({ type }) => type);

const data = ({
  data = {},
  binaryData = {},
}: Shape<{ data?: Labels; binaryData?: Labels }>): Cell =>
  Object.keys({ ...data, ...binaryData }).length;
const modes = ({ spec }: Shape<{ spec: { accessModes: string[] } }>): Cell =>
  joined(spec.accessModes.map((mode) => MODES[mode] ?? mode));

const TEMPLATE: Columns<Shape<{ spec: { selector: LabelSelector; template: { spec: PodSpec } } }>> =
  {
    Containers: ({ spec }) => joined(spec.template.spec.containers.map(({ name }) => name)),
    Images: ({ spec }) => joined(spec.template.spec.containers.map(({ image = '' }) => image)),
    Selector: ({ spec }) => labelsText(spec.selector.matchLabels),
  };

const SERVICE: Columns<Service> = {
  Name,
  Type: at('spec.type'),
  'Cluster-IP': at('spec.clusterIP'),
  'External-IP': ({ spec }) => joined(spec.externalIPs),
  'Port(s)': ({ spec }) =>
    joined(
      spec.ports?.map(
        ({ port, nodePort, protocol }) => `${port}${nodePort ? `:${nodePort}` : ''}/${protocol}`,
      ),
    ),
  Age,
};

const ENDPOINTS: Columns<
  Shape<{ subsets: { addresses: { ip: string }[]; ports: { port: number }[] }[] }>
> = {
  Name,
  Endpoints: ({ subsets }) =>
    joined(
      subsets.flatMap(({ addresses, ports }) =>
        addresses.flatMap(({ ip }) =>
          ports.length > 0 ? ports.map(({ port }) => `${ip}:${port}`) : ip,
        ),
      ),
    ),
  Age,
};

const SLICE: Columns<Shape<{ ports: { port: number }[]; endpoints: { addresses: string[] }[] }>> = {
  Name,
  AddressType: at('addressType'),
  Ports: ({ ports }) => joined(ports.map(({ port }) => port)),
  Endpoints: ({ endpoints }) => joined(endpoints.flatMap(({ addresses }) => addresses)),
  Age,
};

const JOB: Columns<
  Shape<{
    status: { conditions?: (Condition & { lastTransitionTime: string })[]; startTime?: string };
  }>
> = {
  Name,
  Status: ({ status }) => holding(status.conditions)[0] ?? 'Running',
  Completions: outOf('status.succeeded', 'spec.completions'),
  Duration: ({ status: { startTime, conditions: [end] = [] } }, now) =>
    startTime ? age((end ? Date.parse(end.lastTransitionTime) : now) - Date.parse(startTime)) : '',
  Age,
};

const CRON_JOB: Columns<
  Shape<{ spec: { suspend: boolean }; status: { active: object[]; lastScheduleTime?: string } }>
> = {
  Name,
  Schedule: at('spec.schedule'),
  Timezone: at('spec.timeZone'),
  Suspend: ({ spec }) => (spec.suspend ? 'True' : 'False'),
  Active: ({ status }) => status.active.length,
  'Last Schedule': ({ status }, now) => since(status.lastScheduleTime, now),
  Age,
};

const NODE: Columns<
  Shape<{ spec: { unschedulable?: boolean }; status: { conditions: Condition[] } }>
> = {
  Name,
  Status: ({ spec, status }) =>
    `${holding(status.conditions).includes('Ready') ? '' : 'Not'}Ready${spec.unschedulable ? ',SchedulingDisabled' : ''}`,
  Roles: () => undefined,
  Age,
  Version: at('status.nodeInfo.kubeletVersion'),
};

const core = { apiVersion: 'v1' };
const apps = { apiVersion: 'apps/v1', isInAll: true, wideColumns: TEMPLATE };
const batch = { apiVersion: 'batch/v1', isInAll: true };

const KINDS: Described[] = [
  {
    ...{
      ...core,
      kind: 'Node',
      plural: 'nodes',
      shortNames: ['no'],
      isClusterWide: true,
      columns: NODE,
    },
    wideColumns: {
      'Internal-IP': at('status.addresses.0.address'),
      'OS-Image': at('status.nodeInfo.osImage'),
      'Kernel-Version': at('status.nodeInfo.kernelVersion'),
      'Container-Runtime': at('status.nodeInfo.containerRuntimeVersion'),
    },
  },
  {
    ...core,
    kind: 'ConfigMap',
    plural: 'configmaps',
    shortNames: ['cm'],
    columns: { Name, Data: data, Age },
  },
  {
    ...core,
    kind: 'Secret',
    plural: 'secrets',
    fields: ['type'],
    columns: { Name, Type: at('type'), Data: data, Age },
  },
  {
    ...{
      ...core,
      kind: 'Service',
      plural: 'services',
      shortNames: ['svc'],
      isInAll: true,
      columns: SERVICE,
    },
    wideColumns: { Selector: ({ spec }: Service) => labelsText(spec.selector) },
  },
  { ...core, kind: 'Endpoints', plural: 'endpoints', shortNames: ['ep'], columns: ENDPOINTS },
  {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    plural: 'endpointslices',
    columns: SLICE,
  },
  {
    ...{
      ...core,
      kind: 'PersistentVolumeClaim',
      plural: 'persistentvolumeclaims',
      shortNames: ['pvc'],
    },
    columns: {
      Name,
      Status: at('status.phase'),
      Volume: at('spec.volumeName'),
      Capacity: at('status.capacity.storage'),
      'Access Modes': modes,
      StorageClass: at('spec.storageClassName'),
      Age,
    },
  },
  {
    ...{
      ...core,
      kind: 'PersistentVolume',
      plural: 'persistentvolumes',
      shortNames: ['pv'],
      isClusterWide: true,
    },
    columns: {
      Name,
      Capacity: at('spec.capacity.storage'),
      'Access Modes': modes,
      Status: at('status.phase'),
      Claim: at('spec.claimRef.name'),
      StorageClass: at('spec.storageClassName'),
      Age,
    },
  },
  {
    ...{ ...apps, kind: 'Deployment', plural: 'deployments', shortNames: ['deploy'] },
    columns: {
      Name,
      Ready: outOf('status.readyReplicas', 'spec.replicas'),
      'Up-to-date': at('status.updatedReplicas'),
      Available: at('status.availableReplicas'),
      Age,
    },
  },
  {
    ...{ ...apps, kind: 'StatefulSet', plural: 'statefulsets', shortNames: ['sts'] },
    columns: { Name, Ready: outOf('status.readyReplicas', 'spec.replicas'), Age },
  },
  {
    ...{ ...apps, kind: 'DaemonSet', plural: 'daemonsets', shortNames: ['ds'] },
    columns: {
      Name,
      Desired: at('status.desiredNumberScheduled'),
      Current: at('status.currentNumberScheduled'),
      Ready: at('status.numberReady'),
      'Up-to-date': at('status.updatedNumberScheduled'),
      Available: at('status.numberAvailable'),
      Age,
    },
  },
  { ...batch, kind: 'Job', plural: 'jobs', columns: JOB, wideColumns: TEMPLATE },
  { ...batch, kind: 'CronJob', plural: 'cronjobs', shortNames: ['cj'], columns: CRON_JOB },
];

/** What pod-runner makes of the manifest directory. It is read for each call, so nothing is followed at rest. */
export function objectResources({ service: { bus }, pods }: Context): Resource[] {
  const all: Resource['list'] = async ({ signal }) =>
    (await bus.fetch(objectsSnapshot, { signal })).objects;
  const follow: Resource['follow'] = (scope, onChange) =>
    void bus.follow(scope, objectsSnapshot, onChange);
  const namespaces: Resource = {
    ...{
      ...core,
      kind: 'Namespace',
      plural: 'namespaces',
      shortNames: ['ns'],
      isClusterWide: true,
    },
    columns: { Name, Status: at('status.phase'), Age },
    async list(scope) {
      const objects = [...(await all(scope)), ...(await pods.all(scope)).map(({ pod }) => pod)];
      const { creationTimestamp } = objects.find(({ kind }) => kind === 'Node')?.metadata ?? {};
      const names = new Set([
        'default',
        ...objects.flatMap(({ metadata }) => metadata.namespace ?? []),
      ]);
      return [...names].map((name) => ({
        ...core,
        kind: 'Namespace',
        metadata: { name, uid: name, creationTimestamp },
        status: { phase: 'Active' },
      }));
    },
    follow(scope, onChange) {
      follow(scope, onChange);
      pods.onChange(scope, onChange);
    },
  };
  return [
    namespaces,
    ...KINDS.map((each): Resource => ({
      ...each,
      follow,
      list: async (scope) => (await all(scope)).filter(({ kind }) => kind === each.kind),
    })),
  ];
}
