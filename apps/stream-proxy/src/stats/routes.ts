import { readNodeUsage, readProbeMetrics } from '@caulk/contracts';
import { messageOf } from '@caulk/scope';
import { gatherMetrics, METRICS_CONTENT_TYPE } from '@caulk/service';
import type { Context } from '../context.js';
import { send, sendJson } from '../http/respond.js';
import { isOn, type Route } from '../http/route.js';
import { cadvisorMetrics } from './cadvisor-metrics.js';
import { HealthChecks } from './health-checks.js';
import { resourceMetrics } from './resource-metrics.js';
import { STATS_TIMEOUT_MS } from './sampler.js';
import { sendMetrics } from './send-metrics.js';
import { readDetails, summaryOf } from './summary.js';

export function statsRoutes(context: Context): Route[] {
  const { config, log, bus } = context.service;
  const { sampler } = context;
  const healthChecks = new HealthChecks(context.service);
  const metrics = { methods: ['GET'], subresources: ['metrics'], readOnly: true };
  return [
    {
      ...metrics,
      paths: ['/metrics'],
      answer: async (call) => sendMetrics(call, [await gatherMetrics(bus)]),
    },
    {
      ...metrics,
      paths: ['/metrics/cadvisor'],
      async answer(call) {
        const options = { signal: call.scope.signal, timeoutMs: STATS_TIMEOUT_MS };
        await sendMetrics(call, cadvisorMetrics(await bus.request(readNodeUsage, null, options)));
      },
    },
    {
      ...metrics,
      paths: ['/metrics/probes'],
      async answer(call) {
        const { text } = await bus.request(readProbeMetrics, null, { signal: call.scope.signal });
        await sendMetrics(call, [text]);
      },
    },
    {
      ...metrics,
      paths: ['/metrics/slis'],
      answer: async ({ response }) =>
        send(response, METRICS_CONTENT_TYPE, await healthChecks.page()),
    },
    {
      ...metrics,
      paths: ['/metrics/resource'],
      async answer({ scope, response }) {
        const sample = await sampler.sample(scope).catch((error: unknown) => {
          scope.throwIfAborted();
          log.warn(`the pods' usage cannot be read: ${messageOf(error)}`);
          return undefined;
        });
        send(response, METRICS_CONTENT_TYPE, resourceMetrics(sample));
      },
    },
    {
      methods: ['GET', 'POST'],
      paths: ['/stats/summary'],
      subresources: ['stats'],
      readOnly: true,
      async answer({ scope, query, response }) {
        const [sample, details] = await Promise.all([
          sampler.sampleWithRates(scope),
          isOn(query, 'only_cpu_and_memory') ? undefined : readDetails(scope, context),
        ]);
        sendJson(response, summaryOf(config.nodeName, sample, details));
      },
    },
  ];
}
