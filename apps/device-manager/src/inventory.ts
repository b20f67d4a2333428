import type { DeviceList, DevicePluginConnection } from '@caulk/plugin-client';
import { type Scope, ScopedMap } from '@caulk/scope';

/** One connection to a plugin, with the last list that came over it. */
export interface Session {
  readonly scope: Scope;
  readonly resource: string;
  readonly connection: DevicePluginConnection;
  /** Rises with each dial. */
  readonly order: number;
  list: DeviceList | undefined;
  /** Notes how the last call went, for `caulk plugins`. */
  readonly noteCall: (failure?: string) => void;
  /** Gives the connection up, and starts to dial again. */
  readonly lose: (reason: string) => void;
}

export interface Stock {
  /** The newest connection that has reported. Without one, every device counts as unhealthy. */
  readonly serving: Session | undefined;
  /** Absent for a resource that only the checkpoint knows. */
  readonly list: DeviceList | undefined;
  readonly needsPreStart: boolean;
}

export function isHealthy(stock: Stock | undefined, id: string): boolean {
  return stock?.serving?.list?.devices.get(id)?.healthy ?? false;
}

export function healthyIds(stock: Stock | undefined): string[] {
  const ids: string[] = [];
  for (const [id, { healthy }] of stock?.serving?.list?.devices ?? []) if (healthy) ids.push(id);
  return ids;
}

/** Whether one connection has sent the same healthy devices again, as some do every few seconds. */
export function isRepeat(before: Stock | undefined, now: Stock): boolean {
  const earlier = before?.list;
  if (!earlier || before.serving !== now.serving || earlier.healthy !== now.list?.healthy) {
    return false;
  }
  return healthyIds(now).every((id) => earlier.devices.get(id)?.healthy);
}

export function countsOf(stock: Stock | undefined): { capacity: number; allocatable: number } {
  return {
    capacity: stock?.list?.devices.size ?? 0,
    allocatable: stock?.serving?.list?.healthy ?? 0,
  };
}

type OnChange = (resource: string, before: Stock | undefined, now: Stock | undefined) => void;

/** The devices of each resource, and the connection that serves them. */
export class Inventory {
  readonly #scope: Scope;
  readonly #expiryMs: number;
  readonly #onChange: OnChange;
  readonly #sessions = new ScopedMap<Session, undefined>(({ resource }) => this.#review(resource));
  readonly #stocks = new ScopedMap<string, Stock>();

  constructor(scope: Scope, expiryMs: number, onChange: OnChange) {
    this.#scope = scope;
    this.#expiryMs = expiryMs;
    this.#onChange = onChange;
  }

  get(resource: string): Stock | undefined {
    return this.#stocks.get(resource);
  }

  resources(): string[] {
    return [...this.#stocks.keys()].sort();
  }

  /** A resource from the checkpoint. It counts 0 until a plugin reports, or until it expires. */
  remember(resource: string): void {
    this.#put(resource, { serving: undefined, list: undefined, needsPreStart: false });
  }

  /** Counts the session for as long as its scope is open. */
  add(session: Session): void {
    this.#sessions.set(session.scope, session, undefined);
  }

  report(session: Session, list: DeviceList): void {
    session.list = list;
    this.#review(session.resource);
  }

  #review(resource: string): void {
    if (this.#scope.aborted) return;
    let serving: Session | undefined;
    for (const session of this.#sessions.keys()) {
      if (session.resource !== resource || !session.list) continue;
      if (!serving || session.order > serving.order) serving = session;
    }
    const before = this.get(resource);
    if (serving === before?.serving && (!serving || serving.list === before?.list)) return;
    const needsPreStart = serving?.connection.options.preStartRequired ?? !!before?.needsPreStart;
    const now = { serving, list: serving?.list ?? before?.list, needsPreStart };
    this.#put(resource, now);
    this.#onChange(resource, before, now);
  }

  /** Each state has its own scope, so a plugin's return ends the expiry with the state it was for. */
  #put(resource: string, stock: Stock): void {
    const scope = this.#scope.child('resource', resource);
    this.#stocks.set(scope, resource, stock);
    if (stock.serving) return;
    scope.after(this.#expiryMs, () => {
      scope.end();
      this.#onChange(resource, stock, undefined);
    });
  }
}
