import { join } from 'node:path';
import { askCgroupDriver } from '@caulk/cri';
import { whyNotReady } from '@caulk/service';
import { kubeletConfigOf } from './configz.js';
import type { Context } from './context.js';
import { HttpError } from './http/errors.js';
import { send, sendJson, TEXT } from './http/respond.js';
import type { Route } from './http/route.js';
import { serveSystemLog } from './logs/system-logs.js';

const DRIVER_TIMEOUT_MS = 2_000;
/** The kubelet's, whatever its settings say of pods' logs. */
const SYSTEM_LOGS = '/var/log';

export function nodeRoutes({ service: { bus, config }, runtime }: Context): Route[] {
  return [
    {
      methods: ['GET'],
      paths: ['/healthz'],
      subresources: ['healthz', 'proxy'],
      readOnly: true,
      async answer({ response }) {
        const failure = await whyNotReady(bus);
        if (failure !== undefined) throw new HttpError(500, failure);
        send(response, TEXT, 'ok');
      },
    },
    {
      methods: ['GET'],
      paths: ['/configz'],
      subresources: ['configz', 'proxy'],
      debugging: true,
      async answer({ scope, response }) {
        const driver = await scope
          .wait(askCgroupDriver(runtime), DRIVER_TIMEOUT_MS)
          .catch(() => undefined);
        const cgroupDriver = driver ?? config.cgroupDriver;
        sendJson(response, { kubeletconfig: kubeletConfigOf({ ...config, cgroupDriver }) });
      },
    },
    {
      methods: ['GET'],
      paths: ['/logs/*'],
      subresources: ['log'],
      debugging: true,
      async answer(call) {
        if (!config.enableSystemLogHandler) {
          throw new HttpError(405, "the node's logs are not served: set enableSystemLogHandler");
        }
        await serveSystemLog(call, join(config.hostRoot, SYSTEM_LOGS), config.streamStallTimeoutMs);
      },
    },
  ];
}
