import type { Clock } from '@caulk/scope';
import { Histogram, type Service } from '@caulk/service';

/** The kubelet's, so that a cluster's quantiles can mix both kinds of node. */
const START_BUCKETS = [
  0.5, 1, 2, 3, 4, 5, 6, 8, 10, 20, 30, 45, 60, 120, 180, 240, 300, 360, 480, 600, 900, 1200, 1800,
  2700, 3600,
];

const STEPS = ['create', 'sync', 'update', 'kill', 'terminated'] as const;
const CGROUP_CHANGES = ['create', 'update', 'destroy'] as const;

/** How long the work on pods takes, under the kubelet's names. */
export class Timings {
  readonly #clock: Clock;
  readonly #starts: Histogram;
  readonly #steps: Histogram;
  readonly #cgroups: Histogram;

  constructor({ scope, metrics }: Service) {
    const registers = [metrics];
    const labelNames = ['operation_type'];
    this.#clock = scope.clock;
    this.#starts = new Histogram({
      name: 'kubelet_pod_start_duration_seconds',
      help: "From a pod's admission until all its containers have started.",
      buckets: START_BUCKETS,
      registers,
    });
    this.#steps = new Histogram({
      name: 'kubelet_pod_worker_duration_seconds',
      help: "How long a step of a pod's start, resize or stop took.",
      labelNames,
      registers,
    });
    this.#cgroups = new Histogram({
      name: 'kubelet_cgroup_manager_duration_seconds',
      help: "How long it took to make, change or remove a pod's cgroup.",
      labelNames,
      registers,
    });
    // A settled node takes no step, and its panels would have no series at all.
    for (const step of STEPS) this.#steps.zero({ operation_type: step });
    for (const change of CGROUP_CHANGES) this.#cgroups.zero({ operation_type: change });
  }

  noteStart(durationMs: number): void {
    this.#starts.observe(Math.max(0, durationMs) / 1000);
  }

  step<T>(operation: (typeof STEPS)[number], work: () => Promise<T>): Promise<T> {
    return this.#time(this.#steps, operation, work);
  }

  cgroup<T>(operation: (typeof CGROUP_CHANGES)[number], work: () => Promise<T>): Promise<T> {
    return this.#time(this.#cgroups, operation, work);
  }

  async #time<T>(histogram: Histogram, operation: string, work: () => Promise<T>): Promise<T> {
    const beganAt = this.#clock.monotonic();
    try {
      return await work();
    } finally {
      histogram.observe({ operation_type: operation }, (this.#clock.monotonic() - beganAt) / 1000);
    }
  }
}
