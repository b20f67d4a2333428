import type { ClaimsState, ClaimView } from '@caulk/contracts';
import type { DynamicResource } from '@caulk/proto/podresources';
import type { ClaimContext } from './context.js';
import { type ClaimRecord, devicesOf, keyOf } from './record.js';
import { waitOf } from './unprepare.js';

function devicesWithHealth({ drivers }: ClaimContext, record: ClaimRecord): ClaimView['devices'] {
  return devicesOf(record).map((device) => ({ ...device, health: drivers.healthOf(device) }));
}

export function claimsState(context: ClaimContext): ClaimsState {
  const claims = [...context.records.values()].flatMap((record) => {
    const { namespace, name } = record.claim;
    const devices = devicesWithHealth(context, record);
    return devices.length > 0 ? { namespace, name, devices } : [];
  });
  return { drivers: context.drivers.connected, claims };
}

/** A pod that waits to join a claim has a row of its own. */
export function claimViews(context: ClaimContext): ClaimView[] {
  const { records, demands } = context;
  const held = [...records.values()].map((record): ClaimView => {
    const { claim, parts, pods } = record;
    const state = stateOf(context, record);
    const waits = [...pods.keys()].flatMap((uid) => demands.get(uid)?.message ?? []);
    const failure = [...parts.values()].find((part) => part.failure)?.failure;
    return {
      ...claim,
      state,
      drivers: [...parts.keys()],
      pods: [...pods].map(([uid, name]) => ({ uid, name, namespace: claim.namespace })),
      devices: devicesWithHealth(context, record),
      message: record.unpreparing
        ? waitOf(record)
        : state === 'prepared'
          ? undefined
          : (failure ?? waits[0]),
    };
  });
  const awaited = [...demands.values()].flatMap(({ request: { pod, claims }, message }) =>
    claims.flatMap(({ name }): ClaimView[] => {
      const { namespace } = pod;
      if (records.get(keyOf({ namespace, name }))?.pods.has(pod.uid)) return [];
      const nothing = { drivers: [], devices: [] };
      return [{ namespace, name, state: 'waiting', pods: [pod], ...nothing, message }];
    }),
  );
  return [...held, ...awaited].sort((a, b) => keyOf(a).localeCompare(keyOf(b)));
}

function stateOf({ demands }: ClaimContext, record: ClaimRecord): ClaimView['state'] {
  if (record.unpreparing) return 'unpreparing';
  const parts = [...record.parts.values()];
  if (parts.every(({ state }) => state === 'prepared')) return 'prepared';
  if (![...record.pods.keys()].some((uid) => demands.has(uid))) return 'found';
  const isSettled = parts.every(({ devices, call, failure }) => devices && !call && !failure);
  return isSettled ? 'prepared' : 'preparing';
}

/** For PodResources: each claim that a container uses. */
export function dynamicResourcesOf(
  { records, demands }: ClaimContext,
  uid: string,
  container: string,
): DynamicResource[] {
  const request = demands.get(uid)?.request;
  return (request?.claims ?? []).flatMap(({ name, containers }) => {
    const record = records.get(keyOf({ namespace: request?.pod.namespace ?? '', name }));
    if (!record?.pods.has(uid) || !containers.includes(container)) return [];
    const claimResources = devicesOf(record).map(({ driver, pool, device, cdiDevices }) => ({
      driverName: driver,
      poolName: pool,
      deviceName: device,
      cdiDevices: cdiDevices.map((id) => ({ name: id })),
    }));
    return { claimName: name, claimNamespace: record.claim.namespace, claimResources };
  });
}
