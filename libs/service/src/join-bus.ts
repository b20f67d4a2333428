import { type Bus, BusError, type BusNotice, connectBus } from '@caulk/bus';
import { busNamespace } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { messageOf, retry, type Scope } from '@caulk/scope';
import { privateBrokerDial } from './broker-dial.js';
import { findBus } from './bus-address.js';
import type { Logger } from './log.js';
import type { Config } from './settings/index.js';

export const EVENT_HISTORY = { maxBytes: 16 * 1024 * 1024, maxAgeMs: 7 * 24 * 3600 * 1000 };
/** The private broker's supervisor ends it if it freezes, and with it every connection. */
const PRIVATE_PING_INTERVAL_MS = 120_000;

/** Waits for a broker that is not up yet, so that services can start in any order. */
export function joinBus(
  scope: Scope,
  env: Env,
  name: string,
  config: Config,
  log: Logger,
  onNotice: (notice: BusNotice) => void,
): Promise<Bus> {
  let lastMessage = '';
  const onFailure = (error: unknown): void => {
    if (!(error instanceof BusError && error.code === 'unavailable')) throw error;
    const message = messageOf(error);
    if (message !== lastMessage) log.warn(`${message}: start it, or check --nats. Still trying`);
    lastMessage = message;
  };
  return retry(scope, { firstDelayMs: 100, maxDelayMs: 1_000, onFailure }, async () => {
    const found = config.nats === undefined ? await findBus(env, config.rootDir, name) : undefined;
    const url = config.nats ?? found?.url;
    if (url === undefined) {
      throw new BusError(
        'unavailable',
        `no broker (caulk run broker) is set up in ${config.rootDir}`,
      );
    }
    const namespace = busNamespace(config.nodeName);
    const { transport } = env;
    const dial = found && privateBrokerDial(env, config.rootDir, found);
    const history = EVENT_HISTORY;
    const options = { url, dial, name, namespace, transport, history, onNotice };
    return connectBus(scope, { ...options, pingIntervalMs: dial && PRIVATE_PING_INTERVAL_MS });
  });
}
