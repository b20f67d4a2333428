import { socketsSnapshot } from '@caulk/contracts';
import type { Channel } from '@caulk/env';
import { hasStatus, type status } from '@caulk/grpc';
import { causeOf, quote } from '@caulk/plugin-client';
import { CSI_CALL_TIMEOUT_MS, finalCodeOf, withoutSecrets } from '@caulk/plugin-client/csi';
import { NodeClient, type NodeServiceCapability_RPC_Type as Capability } from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

const MAX_REPLY_BYTES = 64 * 1024;

/** It has no `cause`, as a driver's own words may repeat a secret. */
export class DriverError extends Error {
  /** Set if the driver has said that the call did nothing. */
  readonly finalCode: status | undefined;

  constructor(call: string, error: unknown, secrets: string[]) {
    const told = hasStatus(error)
      ? Object.assign(new Error(), {
          code: error.code,
          details: withoutSecrets(error.details, secrets, '***'),
        })
      : error;
    super(`${call}: ${causeOf(told, CSI_CALL_TIMEOUT_MS)}`);
    this.finalCode = finalCodeOf(error);
  }
}

/** A connection to a driver that has just answered, for one operation. */
export interface Driver extends AsyncDisposable {
  can(capability: Capability): boolean;
  call<T>(
    name: string,
    make: (node: Channel<NodeClient>) => Promise<T>,
    secrets?: string[],
  ): Promise<T>;
}

/** The CSI drivers that plugin-watcher has registered. */
export class Drivers {
  readonly #service: Service;
  #byName = new Map<string, { endpoint: string; incarnation: string }>();

  /** `onArrival` hears of a driver that has registered, or registered again. */
  constructor(service: Service, onArrival: (driver: string) => void) {
    this.#service = service;
    service.bus.follow(service.scope, socketsSnapshot, ({ sockets }) => {
      const before = this.#byName;
      // Oldest first, so the newest of a name counts.
      this.#byName = new Map(
        sockets.flatMap(({ state, plugin, incarnation }) =>
          state === 'registered' && plugin?.type === 'CSIPlugin'
            ? [[plugin.name, { endpoint: plugin.endpoint, incarnation }] as const]
            : [],
        ),
      );
      for (const [name, { incarnation }] of this.#byName) {
        if (before.get(name)?.incarnation !== incarnation) onArrival(name);
      }
    });
  }

  has(name: string): boolean {
    return this.#byName.has(name);
  }

  /** Asks for its capabilities each time: so a driver that is down is known to have got no call. */
  async open(owner: Scope, name: string): Promise<Driver> {
    const { endpoint } = this.#byName.get(name) ?? {};
    if (endpoint === undefined) {
      throw new Error(
        `driver name ${quote(name)} not found in the list of registered CSI drivers: start it on this node`,
      );
    }
    const node = this.#service.env.sockets.connect(owner, NodeClient, endpoint, {
      timeoutMs: CSI_CALL_TIMEOUT_MS,
      channelOptions: { 'grpc.max_receive_message_length': MAX_REPLY_BYTES },
    });
    const call: Driver['call'] = (what, make, secrets = []) =>
      make(node).catch((error: unknown) => {
        owner.throwIfAborted();
        throw new DriverError(what, error, secrets);
      });
    try {
      const { capabilities } = await call('NodeGetCapabilities', () =>
        node.call('nodeGetCapabilities', {}),
      );
      return {
        call,
        can: (capability) => capabilities.some(({ rpc }) => rpc?.type === capability),
        [Symbol.asyncDispose]: () => node.close(),
      };
    } catch (error) {
      await node.close();
      throw error;
    }
  }
}
