import type { SnapshotDefinition } from '@caulk/bus';
import {
  healthOf,
  type OpenStream,
  pluginsSnapshot,
  type PluginView,
  podsSnapshot,
  type PodView,
  type Resource,
  resourcesSnapshot,
  type ServiceName,
  streamsSnapshot,
  terminationsSnapshot,
  type TerminationView,
} from '@caulk/contracts';
import { askEachService } from '@caulk/service';
import type { Agent } from '../commands/command.js';
import { detailOf, statusOf } from '../commands/pods/summary.js';

const SNAPSHOT_TIMEOUT_MS = 5_000;

export interface ServiceStatus {
  name: ServiceName;
  state: 'ready' | 'starting' | 'down';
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
  problems: { service: ServiceName; message: string }[];
}

export async function readStatus({ bus, nodeName }: Agent): Promise<Status> {
  const fetch = <State>(snapshot: SnapshotDefinition<State>): Promise<State | undefined> =>
    bus.fetch(snapshot, { timeoutMs: SNAPSHOT_TIMEOUT_MS }).catch(() => undefined);
  const [health, plugins, devices, pods, terminations, streams] = await Promise.all([
    askEachService(bus, healthOf),
    fetch(pluginsSnapshot),
    fetch(resourcesSnapshot),
    fetch(podsSnapshot),
    fetch(terminationsSnapshot),
    fetch(streamsSnapshot),
  ]);
  return {
    node: nodeName,
    services: health.map(({ service, reply }) => ({
      name: service,
      state: reply ? (reply.ready ? 'ready' : 'starting') : 'down',
      pid: reply?.pid,
      uptimeMs: reply?.uptimeMs,
    })),
    plugins: plugins?.plugins ?? null,
    devices: devices?.resources ?? null,
    pods: pods?.pods.map(summarize) ?? null,
    terminations: terminations?.terminations ?? null,
    streams: streams?.streams ?? null,
    problems: health.flatMap(({ service, reply, failure }) =>
      (reply ? reply.problems : [failure]).map((message) => ({ service, message })),
    ),
  };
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
