import { messageOf } from '@caulk/scope';
import { METRICS_CONTENT_TYPE } from '@caulk/service';
import type { Context } from '../context.js';
import { send, sendJson } from '../http/respond.js';
import { isOn, type Route } from '../http/route.js';
import { resourceMetrics } from './resource-metrics.js';
import { Sampler } from './sampler.js';
import { readDetails, summaryOf } from './summary.js';

export function statsRoutes(context: Context): Route[] {
  const { config, log } = context.service;
  const sampler = new Sampler(context);
  return [
    {
      methods: ['GET'],
      paths: ['/metrics/resource'],
      subresources: ['metrics'],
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
