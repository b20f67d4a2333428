import { defineRequest, type RequestDefinition } from '@caulk/bus';
import * as z from 'zod';

export const SERVICES = [
  'plugin-watcher',
  'device-manager',
  'volume-manager',
  'pod-runner',
  'pod-killer',
  'stream-proxy',
  'cluster-link',
] as const;

/** The release whose kubelet Caulk stands in for. */
export const KUBERNETES_VERSION = { major: '1', minor: '34', gitVersion: 'v1.34.0+caulk' };

export type ServiceName = (typeof SERVICES)[number];

/** The services that a node cannot do without. It needs volume-manager only for some pods. */
export function servicesOf(inCluster: boolean): ServiceName[] {
  return SERVICES.filter(
    (service) => service !== 'volume-manager' && (inCluster || service !== 'cluster-link'),
  );
}

/** Subjects carry the node's name, so that several nodes can share a broker. */
export function busNamespace(nodeName: string): string[] {
  return ['caulk', nodeName];
}

/** For `heldFor`: `caulk leaks` names a scope that outlives its pod's run. */
export function heldForRun(run: number): string {
  return `run:${run}`;
}

/** For `heldFor`: `caulk leaks` names a scope that outlives its plugin's socket file. */
export function heldForSocket(path: string): string {
  return `socket:${path}`;
}

export function parseHeldFor(heldFor: string | undefined): { run?: number; socket?: string } {
  if (heldFor?.startsWith('run:')) return { run: Number(heldFor.slice('run:'.length)) };
  return heldFor?.startsWith('socket:') ? { socket: heldFor.slice('socket:'.length) } : {};
}

const census = z.object({
  kind: z.string(),
  name: z.string(),
  heldFor: z.string().optional(),
  state: z.enum(['open', 'closing', 'stuck', 'closed']),
  ageMs: z.number(),
  holds: z.record(z.string(), z.number()),
  descriptors: z.array(z.number()),
  get children() {
    return z.array(census);
  },
});

const health = z.object({
  pid: z.number(),
  ready: z.boolean(),
  inCluster: z.boolean(),
  uptimeMs: z.number(),
  /** Each names a cause and its mend. */
  problems: z.array(z.string()),
  /** Why the service cannot do its work now. Any of them fails `/healthz`. */
  failures: z.array(z.string()).optional(),
});

const inspection = z.object({
  pid: z.number(),
  census,
  /** Sockets of the service's process that no scope owns. */
  unownedSockets: z.array(z.string()),
  /** The paths in `heldForSocket` marks that are gone, as the service sees the file system. */
  goneSockets: z.array(z.string()),
});

const processUsage = z.object({
  /** The same for services that share a process. A PID is not, across containers. */
  id: z.string(),
  cpuSeconds: z.number(),
  residentBytes: z.number(),
  startTimeSeconds: z.number(),
});

const metrics = z.object({ text: z.string(), process: processUsage.optional() });

export type ProcessUsage = z.infer<typeof processUsage>;

export type Inspection = z.infer<typeof inspection>;

export type Question<Reply> = (owner: ServiceName) => RequestDefinition<null, Reply>;

function askEach<Reply>(name: string, reply: z.ZodType<Reply>): Question<Reply> {
  return (owner) => defineRequest({ owner, name, request: z.null(), reply });
}

/** Every service answers these three. */
export const healthOf = askEach('health', health);
export const inspectionOf = askEach('inspect', inspection);
export const metricsOf = askEach('metrics', metrics);

/** Those that `caulk up` has started beyond `servicesOf`, and that are missed from then on. */
export const startedOnDemand = defineRequest({
  owner: 'agent',
  name: 'started-on-demand',
  request: z.null(),
  reply: z.object({ services: z.array(z.enum(SERVICES)) }),
});
