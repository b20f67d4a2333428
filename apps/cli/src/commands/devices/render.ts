import type { DeviceView, PluginView } from '@caulk/contracts';
import { table } from '../../output/format.js';

const NONE = '-';

export function renderPlugins(plugins: readonly PluginView[]): string[] {
  if (plugins.length === 0) return ['No plugin has registered.'];
  return table(
    ['NAME', 'TYPE', 'STATE', 'HEALTHY', 'ROUTE', 'ENDPOINT', 'LAST ERROR'],
    plugins.map(({ name, type, state, devices, routes, endpoint, lastError = '' }) => [
      name || NONE,
      type || NONE,
      state,
      devices ? `${devices.healthy}/${devices.total}` : NONE,
      routes.join() || NONE,
      endpoint,
      lastError,
    ]),
  );
}

export function renderDevices(devices: readonly DeviceView[]): string[] {
  if (devices.length === 0) return ['No plugin has listed a device.'];
  return table(
    ['RESOURCE', 'ID', 'HEALTH', 'NUMA', 'POD', 'CONTAINERS'],
    devices.map(({ resource, id, health, numaNodes, holder }) => [
      resource,
      id,
      health,
      numaNodes.join() || NONE,
      holder ? podOf(holder) : NONE,
      holder?.containers.join() ?? NONE,
    ]),
  );
}

function podOf({ uid, name, namespace = '' }: NonNullable<DeviceView['holder']>): string {
  return name === undefined ? `UID ${uid}` : `${namespace}/${name}`;
}
