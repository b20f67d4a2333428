import type { ContainerDevices } from '@caulk/contracts';
import { ContainerAllocateResponse } from '@caulk/proto/deviceplugin';
import type { Assignment } from './checkpoint-format.js';

export interface Merged {
  container: ContainerDevices;
  /** The keys for which a later resource's differing value was dropped. */
  conflicts: string[];
}

/** Joins the responses of a container's plugins. In the order of resource names, the first wins. */
export function mergeResponses(name: string, assignments: readonly Assignment[]): Merged {
  const own = assignments
    .filter(({ container }) => container === name)
    .sort((a, b) => (a.resource < b.resource ? -1 : 1));
  const responses = own.map(({ response }) =>
    ContainerAllocateResponse.decode(response ?? Buffer.of()),
  );
  const conflicts: string[] = [];
  const firstOf = <T>(
    what: string,
    itemsOf: (response: ContainerAllocateResponse) => T[],
    keyOf: (item: T) => string,
  ): T[] => {
    const kept = new Map<string, T>();
    for (const item of responses.flatMap(itemsOf)) {
      const earlier = kept.get(keyOf(item));
      if (!earlier) kept.set(keyOf(item), item);
      else if (JSON.stringify(earlier) !== JSON.stringify(item))
        conflicts.push(`${what} ${keyOf(item)}`);
    }
    return [...kept.values()];
  };
  const envs = firstOf(
    'variable',
    (each) => Object.entries(each.envs),
    ([key]) => key,
  );
  const annotations = firstOf(
    'annotation',
    (each) => Object.entries(each.annotations),
    ([key]) => key,
  );
  const cdiDevices = firstOf(
    'CDI device',
    (each) => each.cdiDevices,
    (device) => device.name,
  );
  const container = {
    name,
    devices: own.map(({ resource, devices }) => ({ resource, ids: [...devices.keys()] })),
    envs: envs.map(([key, value]) => ({ name: key, value })),
    mounts: firstOf(
      'mount',
      (each) => each.mounts,
      (mount) => mount.containerPath,
    ),
    deviceNodes: firstOf(
      'device',
      (each) => each.devices,
      (node) => node.containerPath || node.hostPath,
    ),
    annotations: Object.fromEntries(annotations),
    cdiDevices: cdiDevices.map((device) => device.name),
  };
  return { container, conflicts };
}
