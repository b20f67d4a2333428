import { gatherMetrics, METRICS_CONTENT_TYPE, whyNotReady } from '@caulk/service';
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
        const failure = await whyNotReady(bus);
        if (failure !== undefined) throw new HttpError(500, failure);
        send(response, TEXT, 'ok');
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
