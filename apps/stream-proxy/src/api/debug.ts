import { addEphemeralContainer } from '@caulk/contracts';
import * as z from 'zod';
import type { Context } from '../context.js';
import { readBody } from '../http/body.js';
import { HttpError } from '../http/errors.js';
import { sendJson } from '../http/respond.js';
import { type PlainRoute, POD_PATH } from '../http/route.js';

const patch = z.object({ spec: z.object({ ephemeralContainers: z.array(z.looseObject({})) }) });

/** The one write that a node takes: `kubectl debug`'s strategic merge patch. */
export function debugRoute({ service: { bus, config }, pods }: Context): PlainRoute {
  return {
    methods: ['PATCH'],
    paths: [`${POD_PATH}/ephemeralcontainers`],
    async answer(call) {
      if (!config.enableDebuggingHandlers)
        throw new HttpError(405, 'Debug endpoints are disabled.');
      if (call.query.has('dryRun')) throw new HttpError(400, 'dryRun is not supported');
      const podUid = await pods.find(call, ({ pod }) => pod.metadata.uid);
      const { spec } = await readBody(call, (body) => patch.parse(JSON.parse(body.toString())));
      for (const container of spec.ephemeralContainers) {
        const { refusal } = await bus.request(
          addEphemeralContainer,
          { podUid, container },
          { signal: call.scope.signal },
        );
        if (refusal) throw new HttpError(400, refusal);
      }
      await pods.refresh(call.scope);
      sendJson(call.response, await pods.find(call, ({ pod }) => pod));
    },
  };
}
