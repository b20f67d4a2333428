import type { DeviceView, PluginView, Resource, SocketView } from '@caulk/contracts';
import { quote } from '@caulk/plugin-client';
import type { Assignment, Checkpoint } from './checkpoint-format.js';
import { countsOf, healthyIds, type Inventory, isHealthy } from './inventory.js';
import type { Holding, Ledger } from './ledger.js';

/** A resource that has expired is still named while a pod holds its devices. */
function resourceNames(inventory: Inventory, ledger: Ledger): string[] {
  const held = ledger.entries().map(({ resource }) => resource);
  return [...new Set([...inventory.resources(), ...held])].sort();
}

/** An assignment that was lost with a checkpoint has no NUMA nodes, but the plugin's list has. */
export function placedDevices(
  inventory: Inventory,
  { resource, devices }: Assignment,
): Assignment['devices'] {
  const listed = inventory.get(resource)?.list?.devices;
  return new Map([...devices].map(([id, nodes]) => [id, listed?.get(id)?.numaNodes ?? nodes]));
}

export function checkpointOf(inventory: Inventory, ledger: Ledger): Checkpoint {
  return {
    entries: ledger
      .entries()
      .map((entry) => ({ ...entry, devices: placedDevices(inventory, entry) })),
    registered: new Map(
      inventory.resources().map((name) => [name, healthyIds(inventory.get(name))]),
    ),
  };
}

export function resourceViews(inventory: Inventory, ledger: Ledger): Resource[] {
  return resourceNames(inventory, ledger).map((name) => {
    const stock = inventory.get(name);
    const counts = countsOf(stock);
    const held = [...ledger.holders(name).keys()];
    const unhealthyInUse = held.filter((id) => !isHealthy(stock, id));
    const taken = held.length - unhealthyInUse.length + ledger.promised(name);
    return { name, ...counts, free: Math.max(0, counts.allocatable - taken), unhealthyInUse };
  });
}

export function deviceViews(inventory: Inventory, ledger: Ledger, only?: string): DeviceView[] {
  const names = resourceNames(inventory, ledger).filter((name) => name === (only ?? name));
  return names.flatMap((resource) => {
    const stock = inventory.get(resource);
    const holders = ledger.holders(resource);
    const ids = new Set([...(stock?.list?.devices.keys() ?? []), ...holders.keys()]);
    return [...ids].map((id): DeviceView => {
      const listed = stock?.list?.devices.get(id);
      const holding = holders.get(id);
      return {
        resource,
        id,
        health: isHealthy(stock, id) ? 'Healthy' : listed ? 'Unhealthy' : 'Missing',
        numaNodes: [...(listed?.numaNodes ?? [])],
        holder: holding && holderView(holding, resource, id),
      };
    });
  });
}

/** The devices that pods hold, and that cannot serve them. */
export function deviceProblems(inventory: Inventory, ledger: Ledger): string[] {
  return resourceNames(inventory, ledger).flatMap((resource) => {
    const stock = inventory.get(resource);
    return [...ledger.holders(resource)].flatMap(([id, { run, pod }]) => {
      if (isHealthy(stock, id)) return [];
      const holder = run === undefined ? pod.uid : `${pod.namespace}/${pod.name}`;
      const subject = `the device ${quote(id)} of ${resource}, which pod ${holder} holds,`;
      if (!stock?.serving) return `${subject} has no plugin: start its plugin`;
      return `${subject} is ${stock.list?.devices.has(id) ? 'unhealthy' : 'gone'}: mend it, or restart the container, which then gets a healthy one that is free`;
    });
  });
}

function holderView(holding: Holding, resource: string, id: string): DeviceView['holder'] {
  const { run, pod, assignments, draft } = holding;
  const containers = (assignments.length > 0 ? assignments : (draft?.assignments ?? []))
    .filter((each) => each.resource === resource && each.devices.has(id))
    .map(({ container }) => container);
  return run === undefined ? { uid: pod.uid, containers } : { ...pod, run, containers };
}

/** This service's own plugins, and the watcher's sockets that they do not already account for. */
export function pluginViews(
  own: readonly PluginView[],
  sockets: readonly SocketView[],
): PluginView[] {
  const keyOf = ({ type, name, endpoint }: PluginView): string =>
    JSON.stringify([type, name, endpoint]);
  const views = new Map<string, PluginView>();
  const others: PluginView[] = [];
  for (const view of [...own, ...sockets.map(socketView)]) {
    const known = views.get(keyOf(view));
    if (!known) views.set(keyOf(view), view);
    else if (view.type !== 'DevicePlugin') others.push(view);
    else if (known.state === 'registering' && view.state !== 'registered')
      views.set(keyOf(view), view);
    else views.set(keyOf(view), { ...known, lastError: known.lastError ?? view.lastError });
  }
  return [...views.values(), ...others].sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
}

function socketView({ socket, plugin, state, connected, lastError }: SocketView): PluginView {
  return {
    ...(plugin ?? { type: '', name: '', endpoint: socket }),
    routes: ['watcher'],
    state: state === 'registered' && connected === false ? 'disconnected' : state,
    lastError,
  };
}
