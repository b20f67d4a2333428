import { healthOf } from '@caulk/contracts';
import { askEachService, gatherMetrics, METRICS_CONTENT_TYPE } from '@caulk/service';
import type { Context } from './context.js';
import { HttpError } from './http/errors.js';
import { send, TEXT } from './http/respond.js';
import type { Route } from './http/route.js';

export function nodeRoutes({ service: { bus } }: Context): Route[] {
  return [
    {
      methods: ['GET'],
      paths: ['/healthz'],
      subresources: ['healthz', 'proxy'],
      async answer({ response }) {
        const unwell = (await askEachService(bus, healthOf)).filter(({ reply }) => !reply?.ready);
        if (unwell.length === 0) {
          send(response, TEXT, 'ok');
          return;
        }
        throw new HttpError(500, `not ready: ${unwell.map(({ service }) => service).join(', ')}`);
      },
    },
    {
      methods: ['GET'],
      paths: ['/metrics'],
      subresources: ['metrics'],
      answer: async ({ response }) =>
        send(response, METRICS_CONTENT_TYPE, await gatherMetrics(bus)),
    },
  ];
}
