import { defineEvent, defineRequest, defineSnapshot } from '@caulk/bus';
import * as z from 'zod';

const owner = 'pod-runner';

const pressure = z.object({
  type: z.enum(['MemoryPressure', 'DiskPressure', 'PIDPressure']),
  message: z.string(),
});

export type Pressure = z.infer<typeof pressure>;

/** The pressure conditions that hold. */
export const pressureSnapshot = defineSnapshot({
  owner,
  name: 'pressure',
  state: z.object({ pressures: z.array(pressure) }),
});

/** The amounts are bytes, inodes or PIDs. */
const signalView = z.object({
  signal: z.string(),
  available: z.number(),
  /** The higher of the hard and the soft one. */
  threshold: z.number(),
  /** Negative once the threshold is met. */
  margin: z.number(),
  /** The pod that would be evicted first, as `NAMESPACE/NAME`. */
  firstToGo: z.string().optional(),
  /** Set while some pods have yet to be measured. */
  measuring: z.boolean().optional(),
});

export type SignalView = z.infer<typeof signalView>;

/** Each signal that has a threshold, as it is now. */
export const readSignals = defineRequest({
  owner,
  name: 'read-signals',
  request: z.null(),
  reply: z.object({ signals: z.array(signalView) }),
});

/** A threshold has come to be met for long enough, and the node begins to reclaim the resource. */
export const evictionThresholdMet = defineEvent({
  owner,
  name: 'eviction-threshold-met',
  payload: z.object({ signal: z.string(), resource: z.string() }),
});

/** By the ends of cAdvisor's names. One that the kernel does not keep is left out. */
const figures = z.record(z.string(), z.number());

const cgroupUsage = z.object({
  /** `id` is the cgroup's path. The others are empty where they do not apply. */
  labels: z.record(z.enum(['container', 'id', 'image', 'name', 'namespace', 'pod']), z.string()),
  figures,
  devices: z.record(z.string(), figures),
  interfaces: z.record(z.string(), figures),
});

const nodeUsage = z.object({
  machine: z.object({ labels: z.record(z.string(), z.string()), figures }),
  cgroups: z.array(cgroupUsage),
});

export type CgroupUsage = z.infer<typeof cgroupUsage>;
export type NodeUsage = z.infer<typeof nodeUsage>;

/** The machine's size, and what the root cgroup and those of pods and containers use now. */
export const readNodeUsage = defineRequest({
  owner,
  name: 'read-node-usage',
  request: z.null(),
  reply: nodeUsage,
});

/** In Prometheus' text format. */
export const readProbeMetrics = defineRequest({
  owner,
  name: 'read-probe-metrics',
  request: z.null(),
  reply: z.object({ text: z.string() }),
});
