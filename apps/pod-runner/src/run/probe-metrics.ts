import { readProbeMetrics } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { Counter, Histogram, type Service } from '@caulk/service';

const PROBE_TYPES = { startup: 'Startup', liveness: 'Liveness', readiness: 'Readiness' };
const RESULTS = ['successful', 'failed', 'unknown'] as const;
const LABELS = ['container', 'namespace', 'pod', 'probe_type'];

export type Check = keyof typeof PROBE_TYPES;
export type CountProbe = (
  container: string,
  check: Check,
  result: (typeof RESULTS)[number],
  durationMs: number,
) => void;

/** What `/metrics/probes` shows. */
export class ProbeMetrics {
  readonly #results: Counter;
  readonly #durations: Histogram;

  constructor(service: Service) {
    const registry = service.createRegistry();
    this.#results = new Counter({
      name: 'prober_probe_total',
      help: 'Probes of a container, by their result.',
      labelNames: [...LABELS, 'pod_uid', 'result'],
      registers: [registry],
    });
    this.#durations = new Histogram({
      name: 'prober_probe_duration_seconds',
      help: 'How long a probe that did not fail took.',
      labelNames: LABELS,
      registers: [registry],
    });
    service.bus.handle(service.scope, readProbeMetrics, async () => ({
      text: await registry.metrics(),
    }));
  }

  /** The pod's series go on across its containers' restarts, and end with `owner`. */
  counterFor(owner: Scope, { metadata: { name: pod, namespace, uid } }: Pod): CountProbe {
    const probed = new Set<string>();
    const labelsOf = (container: string, type: string): Record<string, string> => ({
      container,
      namespace,
      pod,
      probe_type: type,
    });
    owner.onAbort(() => {
      for (const type of Object.values(PROBE_TYPES)) {
        for (const labels of [...probed].map((container) => labelsOf(container, type))) {
          this.#durations.remove(labels);
          for (const result of RESULTS) this.#results.remove({ ...labels, pod_uid: uid, result });
        }
      }
    });
    return (container, check, result, durationMs) => {
      if (owner.aborted) return;
      probed.add(container);
      const labels = labelsOf(container, PROBE_TYPES[check]);
      this.#results.inc({ ...labels, pod_uid: uid, result });
      if (result !== 'failed') this.#durations.observe(labels, durationMs / 1000);
    };
  }
}
