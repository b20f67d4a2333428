import { ContainerState, PodSandboxState } from '@caulk/proto/cri';
import { Gauge, Histogram, type Registry } from '@caulk/service';
import type { Listing } from './listing.js';

const STATES = {
  created: ContainerState.CONTAINER_CREATED,
  running: ContainerState.CONTAINER_RUNNING,
  exited: ContainerState.CONTAINER_EXITED,
  unknown: ContainerState.CONTAINER_UNKNOWN,
};

/** The poll of the runtime, under the names of the kubelet's PLEG. Its times are monotonic. */
export class RelistMetrics {
  readonly #durations: Histogram;
  readonly #intervals: Histogram;
  readonly #pods: Gauge;
  readonly #containers: Gauge;
  #lastBeganAt: number | undefined;

  constructor(registry: Registry) {
    const registers = [registry];
    this.#durations = new Histogram({
      name: 'kubelet_pleg_relist_duration_seconds',
      help: "How long it took to list the runtime's pods.",
      registers,
    });
    this.#intervals = new Histogram({
      name: 'kubelet_pleg_relist_interval_seconds',
      help: "From one listing of the runtime's pods to the next.",
      registers,
    });
    this.#pods = new Gauge({
      name: 'kubelet_running_pods',
      help: 'Pods that have a running sandbox.',
      registers,
    });
    this.#containers = new Gauge({
      name: 'kubelet_running_containers',
      help: "The runtime's containers, by their state.",
      labelNames: ['container_state'],
      registers,
    });
  }

  notePoll(beganAt: number, endedAt: number): void {
    this.#durations.observe((endedAt - beganAt) / 1000);
    if (this.#lastBeganAt !== undefined)
      this.#intervals.observe((beganAt - this.#lastBeganAt) / 1000);
    this.#lastBeganAt = beganAt;
  }

  noteListing(listing: Listing): void {
    const pods = [...listing.values()];
    const running = pods.filter(({ sandboxes }) =>
      sandboxes.some(({ state }) => state === PodSandboxState.SANDBOX_READY),
    );
    this.#pods.set(running.length);
    const containers = pods.flatMap((pod) => pod.containers);
    for (const [name, wanted] of Object.entries(STATES)) {
      this.#containers.set(
        { container_state: name },
        containers.filter(({ state }) => state === wanted).length,
      );
    }
  }
}
