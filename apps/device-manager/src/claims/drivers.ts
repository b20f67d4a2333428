import {
  type ClaimDeviceHealth,
  heldForSocket,
  type PreparedDevice,
  type SocketView,
} from '@caulk/contracts';
import type { DraEndpoint } from '@caulk/plugin-client/dra';
import { type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { DriverHealth } from './health.js';

interface Driver extends DraEndpoint {
  /** Differs for each registration, and once its channel has come or gone. */
  identity: string;
  health: DriverHealth | undefined;
}

/** The DRA drivers that plugin-watcher has registered. */
export class Drivers {
  readonly #service: Service;
  readonly #onChange: () => void;
  readonly #drivers = new ScopedMap<string, Driver>();
  readonly #waiters = new ScopedMap<Wakeup, string>();

  constructor(service: Service, onChange: () => void) {
    this.#service = service;
    this.#onChange = onChange;
  }

  get connected(): string[] {
    return [...this.#drivers].flatMap(([name, { health }]) => (health ? name : [])).sort();
  }

  /** Throws if it is not registered. */
  get(name: string): DraEndpoint {
    const driver = this.#drivers.get(name);
    if (driver) return driver;
    throw new Error(`DRA driver ${name} is not registered: start it on this node`);
  }

  healthOf({ driver, pool, device }: PreparedDevice): ClaimDeviceHealth {
    return this.#drivers.get(driver)?.health?.of(pool, device) ?? 'Unknown';
  }

  /** Notified, while `owner` is open, each time that the driver comes anew. */
  arrivals(owner: Scope, name: string): Wakeup {
    const wakeup = new Wakeup();
    this.#waiters.set(owner, wakeup, name);
    return wakeup;
  }

  /** Of several with one name, as in a rolling update, the newest that is connected is called. */
  follow(sockets: readonly SocketView[]): void {
    const chosen = new Map<string, SocketView>();
    for (const socket of sockets) {
      const { plugin, state, connected } = socket;
      if (plugin?.type !== 'DRAPlugin' || state !== 'registered') continue;
      if (connected || !chosen.get(plugin.name)?.connected) chosen.set(plugin.name, socket);
    }
    for (const name of this.#drivers.keys()) {
      if (chosen.has(name)) continue;
      this.#drivers.ownerOf(name)?.end();
      this.#onChange();
    }
    for (const [name, socket] of chosen) this.#take(name, socket);
  }

  #take(name: string, { socket, incarnation, plugin, version = '', connected }: SocketView): void {
    const identity = JSON.stringify([socket, incarnation, connected]);
    if (this.#drivers.get(name)?.identity === identity) return;
    const endpoint = plugin?.endpoint ?? socket;
    const scope = this.#service.scope.child('dra-driver', name, { heldFor: heldForSocket(socket) });
    const health = connected
      ? new DriverHealth(scope, this.#service, endpoint, this.#onChange)
      : undefined;
    this.#drivers.set(scope, name, { endpoint, version, identity, health });
    for (const [wakeup, awaited] of this.#waiters) if (awaited === name) wakeup.notify();
    this.#onChange();
  }
}
