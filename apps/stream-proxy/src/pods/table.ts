import { type ContainerStatus, hasFinished, type Pod, readyCount } from '@caulk/pod-spec';

const NONE = '<none>';

const COLUMNS = [
  { name: 'Name', type: 'string', format: 'name', priority: 0 },
  ...['Ready', 'Status', 'Restarts', 'Age'].map((name) => ({ name, type: 'string', priority: 0 })),
  // kubectl shows these with `-o wide`.
  ...['IP', 'Node'].map((name) => ({ name, type: 'string', priority: 1 })),
];

/** The pods as `kubectl get` prints them. `includeObject` is the query's. */
export function tableOf(
  pods: Pod[],
  options: { resourceVersion: string | undefined; includeObject: string | null; now: number },
): object {
  const { resourceVersion, includeObject, now } = options;
  const objectOf = (pod: Pod): object | undefined => {
    if (includeObject === 'Object') return pod;
    if (includeObject === 'None') return undefined;
    return { kind: 'PartialObjectMetadata', apiVersion: 'meta.k8s.io/v1', metadata: pod.metadata };
  };
  return {
    kind: 'Table',
    apiVersion: 'meta.k8s.io/v1',
    metadata: { resourceVersion },
    columnDefinitions: COLUMNS,
    rows: pods.map((pod) => ({ cells: cellsOf(pod, now), object: objectOf(pod) })),
  };
}

export function cellsOf(pod: Pod, now: number): string[] {
  const { metadata, spec, status = {} } = pod;
  const sidecars = (spec.initContainers ?? []).filter((each) => each.restartPolicy === 'Always');
  const isSidecar = ({ name }: ContainerStatus): boolean =>
    sidecars.some((each) => each.name === name);
  const inits = status.initContainerStatuses ?? [];
  const lasting = [...inits.filter(isSidecar), ...(status.containerStatuses ?? [])];
  const initialized = status.conditions?.some(
    (condition) => condition.type === 'Initialized' && condition.status === 'True',
  );
  const pendingInit = initialized
    ? undefined
    : inits.find(
        (each) => each.state?.terminated?.exitCode !== 0 && !(isSidecar(each) && each.started),
      );
  const created = metadata.creationTimestamp ?? status.startTime;
  return [
    metadata.name,
    readyCount(pod),
    summaryOf(pod, pendingInit),
    restartsOf(pendingInit ? inits : lasting, now),
    created ? age(now - Date.parse(created)) : '<unknown>',
    status.podIP ?? NONE,
    spec.nodeName ?? NONE,
  ];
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

/** As kubectl writes an age: two units while the first is small. */
function age(durationMs: number): string {
  const seconds = Math.max(0, Math.floor(durationMs / 1000));
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  const and = (shown: boolean, amount: number, unit: string): string =>
    shown && amount > 0 ? `${amount}${unit}` : '';
  if (seconds < 120) return `${seconds}s`;
  if (hours < 3) return `${minutes}m${and(minutes < 10, seconds % 60, 's')}`;
  if (hours < 48) return `${hours}h${and(hours < 8, minutes % 60, 'm')}`;
  return `${days}d${and(days < 8, hours % 24, 'h')}`;
}
