import { type ContainerStatus, hasFinished, type Pod, readyCount } from '@caulk/pod-spec';
import type { PodDirectory } from '../pods/directory.js';
import type { Columns, Resource } from './resource.js';
import { Age, age, Name } from './table.js';

export const POD_COLUMNS = {
  Name,
  Ready: readyCount,
  Status: (pod) => summaryOf(pod, pendingInitOf(pod)),
  Restarts(pod, now) {
    const { initContainerStatuses: inits = [], containerStatuses = [] } = pod.status ?? {};
    const lasting = [...inits.filter((each) => isSidecar(pod, each)), ...containerStatuses];
    return restartsOf(pendingInitOf(pod) ? inits : lasting, now);
  },
  Age,
} satisfies Columns<Pod>;

const WIDE: Columns<Pod> = { IP: ({ status }) => status?.podIP, Node: ({ spec }) => spec.nodeName };

export function podResource(pods: PodDirectory): Resource<Pod> {
  return {
    ...{ apiVersion: 'v1', kind: 'Pod', plural: 'pods', shortNames: ['po'], isInAll: true },
    fields: [
      ...['nodeName', 'restartPolicy', 'schedulerName', 'serviceAccountName', 'hostNetwork'].map(
        (each) => `spec.${each}`,
      ),
      ...['status.phase', 'status.podIP'],
    ],
    columns: POD_COLUMNS,
    wideColumns: WIDE,
    list: async (scope) => (await pods.all(scope)).map(({ pod }) => dated(pod)),
    follow: (scope, onChange) => pods.onChange(scope, onChange),
  };
}

/** A static pod has no time of creation, by which clients sort. */
function dated(pod: Pod): Pod {
  const { metadata, status } = pod;
  return metadata.creationTimestamp
    ? pod
    : { ...pod, metadata: { ...metadata, creationTimestamp: status?.startTime } };
}

function isSidecar({ spec }: Pod, { name }: ContainerStatus): boolean {
  return spec.initContainers?.find((each) => each.name === name)?.restartPolicy === 'Always';
}

function pendingInitOf(pod: Pod): ContainerStatus | undefined {
  const { conditions = [], initContainerStatuses = [] } = pod.status ?? {};
  if (conditions.some(({ type, status }) => type === 'Initialized' && status === 'True'))
    return undefined;
  return initContainerStatuses.find(
    (each) => each.state?.terminated?.exitCode !== 0 && !(isSidecar(pod, each) && each.started),
  );
}

function summaryOf(pod: Pod, pendingInit: ContainerStatus | undefined): string {
  const {
    initContainerStatuses: inits = [],
    containerStatuses = [],
    reason,
    phase,
  } = pod.status ?? {};
  if (pod.metadata.deletionTimestamp && !hasFinished(pod)) return 'Terminating';
  if (pendingInit) {
    const trouble = troubleOf(pendingInit);
    const progress = `${inits.indexOf(pendingInit)}/${inits.length}`;
    return `Init:${trouble && trouble !== 'PodInitializing' ? trouble : progress}`;
  }
  const trouble = containerStatuses.map(troubleOf).find(Boolean);
  const othersRun =
    trouble === 'Completed' && containerStatuses.some((each) => each.state?.running);
  return othersRun ? 'NotReady' : (trouble ?? reason ?? phase ?? 'Pending');
}

function troubleOf({ state: { waiting, terminated } = {} }: ContainerStatus): string | undefined {
  return terminated ? (terminated.reason ?? `ExitCode:${terminated.exitCode}`) : waiting?.reason;
}

function restartsOf(statuses: ContainerStatus[], now: number): string {
  const count = statuses.reduce((sum, { restartCount }) => sum + restartCount, 0);
  const times = statuses.map(({ lastState }) =>
    Date.parse(lastState?.terminated?.finishedAt ?? ''),
  );
  const last = Math.max(...times.filter(Number.isFinite));
  return count > 0 && last > 0 ? `${count} (${age(now - last)} ago)` : String(count);
}
