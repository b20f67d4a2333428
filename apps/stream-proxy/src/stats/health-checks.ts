import type { Bus } from '@caulk/bus';
import { healthOf } from '@caulk/contracts';
import { askEachService } from '@caulk/service';
import { family, labelsOf, pageOf } from './exposition.js';

/** kube-prometheus gives this page 5 s, and a silent service must not fail the scrape. */
const ANSWER_TIMEOUT_MS = 4_000;

/** What `/metrics/slis` shows. Each scrape is a check of each service. */
export class HealthChecks {
  readonly #bus: Bus;
  /** By labels, as they are printed. */
  readonly #counts = new Map<string, number>();

  constructor(bus: Bus) {
    this.#bus = bus;
  }

  async page(): Promise<string> {
    const answers = await askEachService(this.#bus, healthOf, ANSWER_TIMEOUT_MS);
    const results: { name: string; passed: boolean }[] = answers.map(({ service, reply }) => ({
      name: service,
      passed: reply?.ready === true && !reply.failures?.length,
    }));
    results.unshift({ name: 'ping', passed: true });
    for (const { name, passed } of results) {
      const labels = labelsOf({ name, status: passed ? 'success' : 'error', type: 'healthz' });
      this.#counts.set(labels, (this.#counts.get(labels) ?? 0) + 1);
    }
    return pageOf([
      ...family(
        'kubernetes_healthcheck',
        'gauge',
        'Whether a health check passes.',
        results.map(
          ({ name, passed }) => `${labelsOf({ name, type: 'healthz' })} ${Number(passed)}`,
        ),
      ),
      ...family(
        'kubernetes_healthchecks_total',
        'counter',
        'Health checks, by their result.',
        [...this.#counts].map(([labels, count]) => `${labels} ${count}`),
      ),
    ]);
  }
}
