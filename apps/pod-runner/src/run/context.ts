import type { Scope } from '@caulk/scope';
import type { Puller } from '../images/puller.js';
import type { Timings } from '../pod/timings.js';
import type { PodResources } from '../resources/index.js';
import type { ResourceContext } from '../resources/resource.js';
import type { RuntimeWatch } from '../runtime/watch.js';
import type { DeviceHealth } from './container-status.js';
import type { ProbeMetrics } from './probe-metrics.js';
import type { RunRecord } from './record.js';
import type { RunStore } from './store.js';

/** What all runs share. */
export interface RunContext extends ResourceContext {
  watch: RuntimeWatch;
  resources: PodResources;
  images: Puller;
  store: RunStore;
  timings: Timings;
  probeMetrics: ProbeMetrics;
  deviceHealth: DeviceHealth;
  /** How many healthy devices each resource has, in use or not. */
  deviceCounts: () => Record<string, number>;
  /** Throws a `WaitingError` unless the node can still run a pod that it once admitted. */
  readmit: (scope: Scope, record: RunRecord) => Promise<void>;
  /** Something that `caulk pods` shows has changed: of that run, or of any pod. */
  onViewChange: (run?: number) => void;
  /** A run has begun, been stored, got its devices, changed its phase or gone. */
  onRunChange: (run?: number) => void;
}
