import type { EventRecord } from '@caulk/bus';
import type { PodView } from '@caulk/contracts';
import { type ContainerStatus, containerStatusesOf } from '@caulk/pod-spec';
import { age, table } from '../../output/format.js';
import { nameOf, statusOf, timeLeft } from './summary.js';

const MAX_EVENTS = 20;
const KNOWN_FIELDS = new Set(['pod', 'run', 'containerId']);

/** Every run of the pod that `[NAMESPACE/]NAME` means, with or without the node's suffix. */
export function findPod(views: readonly PodView[], given: string, nodeName: string): PodView[] {
  const [name, namespace] = given.split('/').reverse();
  const inNamespace = views.filter(
    ({ pod }) => namespace === undefined || pod.metadata.namespace === namespace,
  );
  const named = (wanted: string | undefined): PodView[] =>
    inNamespace.filter(({ pod }) => pod.metadata.name === wanted);
  const found = named(name).length > 0 ? named(name) : named(`${name ?? ''}-${nodeName}`);
  const names = [...new Set(found.map(nameOf))];
  if (names.length === 0) throw new Error(`no pod is named ${given}: \`caulk pods\` lists them`);
  if (names.length > 1) throw new Error(`${given} may be ${names.join(' or ')}: give one of those`);
  return found;
}

export function eventsOf(
  history: readonly EventRecord[],
  views: readonly PodView[],
): EventRecord[] {
  const uids = new Set(views.map(({ pod }) => pod.metadata.uid));
  return history
    .filter(({ payload }) =>
      uids.has((payload as { pod?: { uid?: string } } | null)?.pod?.uid ?? ''),
    )
    .slice(-MAX_EVENTS);
}

export function renderPod(view: PodView, now: number): string[] {
  const { pod, run, origin, waiting, stopping } = view;
  const { status = {} } = pod;
  const statuses = containerStatusesOf(pod);
  const conditions = (status.conditions ?? []).map(({ type, status, message = '' }) => [
    type,
    status,
    message,
  ]);
  return [
    ...fields('', {
      Pod: nameOf(view),
      UID: pod.metadata.uid,
      Run: run,
      From: origin,
      Status: statusOf(view),
      Phase: status.phase,
      Message: waiting ? undefined : status.message,
      Waiting: waiting?.message,
      Stopping: stopping && `${stopping.reason}, ${timeLeft(stopping.deadline, now)}`,
      'Waits for': stopping?.waitingFor.join(', '),
      IP: status.podIPs?.map(({ ip }) => ip).join(', '),
      'QoS class': status.qosClass,
    }),
    ...statuses.flatMap((each) => ['', `Container ${each.name}`, ...renderContainer(each, now)]),
    '',
    ...table(['CONDITION', 'STATUS', 'WHY'], conditions),
  ];
}

export function renderEvents(events: readonly EventRecord[], now: number): string[] {
  const rows = events.map(({ time, name, payload }) => [
    age(now - Date.parse(time)),
    name,
    Object.entries(payload as object)
      .filter(([key]) => !KNOWN_FIELDS.has(key))
      .map(([key, value]) => `${key}=${typeof value === 'string' ? value : JSON.stringify(value)}`)
      .join(' '),
  ]);
  return rows.length > 0 ? ['', ...table(['AGE', 'EVENT', 'DETAIL'], rows)] : [];
}

function renderContainer(status: ContainerStatus, now: number): string[] {
  const devices = status.allocatedResourcesStatus?.map(({ name, resources = [] }) => {
    const ids = resources.map(({ resourceID, health = 'Unknown' }) => `${resourceID} (${health})`);
    return `${name}: ${ids.join(', ')}`;
  });
  return fields('  ', {
    Image: status.image,
    ID: status.containerID,
    State: stateOf(status.state, now),
    'Last state': stateOf(status.lastState, now),
    Ready: String(status.ready),
    Restarts: status.restartCount,
    Devices: devices?.join('; '),
  });
}

function stateOf(state: ContainerStatus['state'], now: number): string | undefined {
  const { waiting, running, terminated } = state ?? {};
  const since = (time = ''): string => age(now - Date.parse(time));
  const why = (...parts: (string | undefined)[]): string => parts.filter(Boolean).join(': ');
  if (running) return `running for ${since(running.startedAt)}`;
  if (waiting) return why('waiting', waiting.reason, waiting.message);
  if (!terminated) return undefined;
  const { exitCode, finishedAt, reason, message } = terminated;
  return why(`exited with ${exitCode}, ${since(finishedAt)} ago`, reason, message?.trim());
}

function fields(indent: string, values: Record<string, string | number | undefined>): string[] {
  return Object.entries(values).flatMap(([name, value]) =>
    value === undefined || value === '' ? [] : `${indent}${`${name}:`.padEnd(12)}${value}`,
  );
}
