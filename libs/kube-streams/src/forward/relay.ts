import { ownSocket, type Scope } from '@caulk/scope';
import type { Ending } from '../ending.js';
import { DEFAULT_LIMITS, type Limits } from '../limits.js';
import { endingOf, idleWatchdog, onCut, type RelayOptions } from '../relay.js';
import {
  acceptUpgrade,
  type Agreement,
  negotiate,
  type Upgrade,
  UpgradeError,
} from '../wire/upgrade.js';
import type { Wire } from '../wire/wire.js';
import { type ForwardContext, ForwardedConnection } from './connection.js';
import {
  FORWARD_PROTOCOLS,
  type Forwarder,
  forwardOverChannels,
  forwardOverSpdy,
  isPort,
  TUNNEL_PROTOCOL,
} from './transports.js';

/** Two channels each, and a channel is one byte or, in base64, one ASCII character. */
const MAX_CHANNEL_PORTS = 32;

export interface PortForwardRelayOptions extends RelayOptions {
  /** The request's ports. Only WebSocket channels need them; SPDY names one for each connection. */
  ports?: readonly number[];
  /** Asks the runtime for a streaming URL, for each connection. `scope` lasts as long as that. */
  locate: (scope: Scope, port: number) => Promise<string>;
  /** One connection failed. The others go on. */
  onFailure?: (port: number, message: string) => void;
}

/**
 * Serves one port-forward from a runtime, and resolves once all its connections have closed.
 * It rejects only with an `UpgradeError`, while the upgrade is unanswered.
 */
export async function relayPortForward(
  owner: Scope,
  upgrade: Upgrade,
  options: PortForwardRelayOptions,
): Promise<Ending> {
  const limits = { ...DEFAULT_LIMITS, ...options.limits };
  ownSocket(owner, upgrade.socket);
  const agreement = negotiate(upgrade.request, FORWARD_PROTOCOLS);
  const { ports = [] } = options;
  const portsFit = ports.length > 0 && ports.length <= MAX_CHANNEL_PORTS && ports.every(isPort);
  if (usesChannels(agreement) && !portsFit) {
    throw new UpgradeError(400, `name 1 to ${MAX_CHANNEL_PORTS} ports, each from 1 to 65535`);
  }
  await using scope = owner.child('relay');
  try {
    return await acceptUpgrade(scope, upgrade, agreement, limits, (wire) => {
      options.onAccept?.(agreement);
      return run(scope, wire, agreement, { ...options, limits });
    });
  } catch (error) {
    return endingOf(scope, error);
  }
}

function usesChannels({ transport, protocol }: Agreement): boolean {
  return transport === 'websocket' && protocol !== TUNNEL_PROTOCOL;
}

async function run(
  scope: Scope,
  client: Wire,
  agreement: Agreement,
  options: PortForwardRelayOptions & { limits: Limits },
): Promise<Ending> {
  const { limits, traffic = { bytesIn: 0, bytesOut: 0 } } = options;
  const connections = new Set<ForwardedConnection>();
  const holders = new Set<ForwardedConnection>();
  const cut = (ending: Ending): void => {
    client.end(ending);
    void client.close(limits.lingerMs);
  };
  const idle = idleWatchdog(scope, limits, cut);
  const context: ForwardContext = {
    limits,
    client,
    connections,
    locate: options.locate,
    onFailure: (port, message) => options.onFailure?.(port, message),
    hold(connection, held) {
      holders[held ? 'add' : 'delete'](connection);
      if (holders.size > 0) client.pause();
      else client.resume();
    },
    count(direction, bytes) {
      traffic[direction] += bytes;
      idle.touch();
    },
  };
  client.onDrain = () => connections.forEach((connection) => connection.resume());
  const ended = new Promise<Ending>((resolve) => {
    client.onEnd = (ending) => {
      // On channels a client can end its input only by closing.
      const flush = ending.reason === 'client-closed' && usesChannels(agreement);
      for (const connection of connections) connection.close(ending.message, flush);
      void client.close(ending.reason === 'completed' ? limits.stallTimeoutMs : limits.lingerMs);
      resolve(ending);
    };
  });
  const forward: Forwarder = (forwarded) => new ForwardedConnection(scope, forwarded, context);
  if (usesChannels(agreement)) {
    forwardOverChannels(client, agreement.protocol, options.ports ?? [], forward);
  } else {
    forwardOverSpdy(scope, client, limits, forward);
  }
  onCut(scope, options.signal, cut);
  const ending = await ended;
  await Promise.all([client.closed, ...[...connections].map(({ done }) => done)]);
  return ending;
}
