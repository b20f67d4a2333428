import type { SnapshotDefinition } from '@caulk/bus';
import {
  healthOf,
  type OpenStream,
  pluginsSnapshot,
  type PluginView,
  podsSnapshot,
  type PodView,
  readSignals,
  type Resource,
  resourcesSnapshot,
  type ServiceName,
  type SignalView,
  streamsSnapshot,
  terminationsSnapshot,
  type TerminationView,
} from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { askEachService, whyNoBroker } from '@caulk/service';
import type { Agent } from '../commands/command.js';
import { detailOf, statusOf } from '../commands/pods/summary.js';
import { shortageOf } from '../disk-room.js';

const SNAPSHOT_TIMEOUT_MS = 5_000;

export interface ServiceStatus {
  name: ServiceName;
  state: 'ready' | 'starting' | 'down';
  /** False if it is not ready, or cannot do its work. The reasons are among the problems. */
  healthy: boolean;
  pid: number | undefined;
  uptimeMs: number | undefined;
}

export interface PodSummary {
  namespace: string;
  name: string;
  phase: string;
  /** One word, much as kubectl gives it, such as `CrashLoopBackOff`. */
  status: string;
  /** What the pod waits for, if anything. */
  detail: string;
}

/** A part is null when its owner did not answer, which is not the same as empty. */
export interface Status {
  node: string;
  services: ServiceStatus[];
  plugins: PluginView[] | null;
  devices: Resource[] | null;
  pods: PodSummary[] | null;
  terminations: TerminationView[] | null;
  streams: OpenStream[] | null;
  signals: SignalView[] | null;
  /** Those of `agent` are the broker's and the disk's. */
  problems: { service: ServiceName | 'agent'; message: string }[];
}

export async function readStatus(scope: Scope, { bus, nodeName, rootDir }: Agent): Promise<Status> {
  const fetch = <State>(snapshot: SnapshotDefinition<State>): Promise<State | undefined> =>
    bus.fetch(snapshot, { timeoutMs: SNAPSHOT_TIMEOUT_MS }).catch(() => undefined);
  const [noBroker, fullDisk, health, plugins, devices, pods, terminations, streams, signals] =
    await Promise.all([
      whyNoBroker(bus),
      whyDiskIsFull(scope, rootDir),
      askEachService(bus, healthOf),
      fetch(pluginsSnapshot),
      fetch(resourcesSnapshot),
      fetch(podsSnapshot),
      fetch(terminationsSnapshot),
      fetch(streamsSnapshot),
      bus.request(readSignals, null, { timeoutMs: SNAPSHOT_TIMEOUT_MS }).catch(() => undefined),
    ]);
  return {
    node: nodeName,
    services: health.map(({ service, reply }) => ({
      name: service,
      state: reply ? (reply.ready ? 'ready' : 'starting') : 'down',
      healthy: reply?.ready === true && !reply.failures?.length,
      pid: reply?.pid,
      uptimeMs: reply?.uptimeMs,
    })),
    plugins: plugins?.plugins ?? null,
    devices: devices?.resources ?? null,
    pods: pods?.pods.map(summarize) ?? null,
    terminations: terminations?.terminations ?? null,
    streams: streams?.streams ?? null,
    signals: signals?.signals ?? null,
    problems: [
      ...[noBroker, fullDisk].flatMap((message) =>
        message === undefined ? [] : [{ service: 'agent' as const, message }],
      ),
      ...health.flatMap(({ service, reply, failure }) => {
        const messages = reply ? [...(reply.failures ?? []), ...reply.problems] : [failure];
        return messages.map((message) => ({ service, message }));
      }),
    ],
  };
}

async function whyDiskIsFull(scope: Scope, rootDir: string): Promise<string | undefined> {
  const shortage = await scope
    .wait(shortageOf(rootDir), SNAPSHOT_TIMEOUT_MS)
    .catch(() => undefined);
  return (
    shortage &&
    `the disk of ${rootDir} is full (no ${shortage} left), so new pods may wait and events may not be kept: make room, for example by removing a pod`
  );
}

function summarize(view: PodView): PodSummary {
  const {
    pod: { metadata, status },
    waiting,
  } = view;
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    phase: metadata.deletionTimestamp ? 'Terminating' : (status?.phase ?? 'Pending'),
    status: statusOf(view),
    detail: waiting ? `${waiting.reason}: ${waiting.message}` : detailOf(view, Date.now()),
  };
}
