import type { Bus } from '@caulk/bus';
import { healthOf } from '@caulk/contracts';
import type { Clock } from '@caulk/scope';
import { askEachService, type Service } from '@caulk/service';
import { family, labelsOf, pageOf } from './exposition.js';

/** kube-prometheus gives this page 5 s, and a silent service must not fail the scrape. */
const ANSWER_TIMEOUT_MS = 4_000;

/** It also asks every 5 s, and a check each time would double what an idle agent costs. */
const PASS_KEPT_MS = 30_000;

/** What `/metrics/slis` shows. The services are checked only when it is asked for. */
export class HealthChecks {
  readonly #bus: Bus;
  readonly #clock: Clock;
  /** By labels, as they are printed. */
  readonly #counts = new Map<string, number>();
  #passed: { page: string; at: number } | undefined;

  constructor({ bus, scope }: Service) {
    this.#bus = bus;
    this.#clock = scope.clock;
  }

  async page(): Promise<string> {
    const at = this.#clock.monotonic();
    if (this.#passed && at - this.#passed.at < PASS_KEPT_MS) return this.#passed.page;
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
    const page = pageOf([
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
    this.#passed = results.every(({ passed }) => passed) ? { page, at } : undefined;
    return page;
  }
}
