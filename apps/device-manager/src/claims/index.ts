import type { Followed } from '@caulk/bus';
import {
  type ClaimDeviceHealth,
  claimDeviceHealthChanged,
  claimsSnapshot,
  listClaims,
  prepareClaims,
  type PreparedDevice,
  type Runs,
  type SocketView,
  unprepareClaims,
} from '@caulk/contracts';
import type { DynamicResource } from '@caulk/proto/podresources';
import type { Service } from '@caulk/service';
import { keepClaims } from './checkpoint.js';
import type { ClaimContext } from './context.js';
import { Drivers } from './drivers.js';
import { createClaimMetrics } from './metrics.js';
import { prepare } from './prepare.js';
import { devicesOf, type Records } from './record.js';
import { sweepClaims } from './sweep.js';
import { Unpreparer, waitOf } from './unprepare.js';
import { claimsState, claimViews, dynamicResourcesOf } from './views.js';

export { loadClaims } from './checkpoint.js';

export interface Claims {
  followSockets: (sockets: readonly SocketView[]) => void;
  dynamicResources: (podUid: string, container: string) => DynamicResource[];
}

/** Has DRA drivers prepare the claims of the node's pods, and unprepare them after the last. */
export function serveClaims(service: Service, records: Records, runs: Followed<Runs>): Claims {
  const { scope, bus } = service;
  const announced = new WeakMap<PreparedDevice, ClaimDeviceHealth>();
  const changed = (): void => {
    shared.changed();
    announceHealth(context, announced);
  };
  const context: ClaimContext = {
    service,
    records,
    runs,
    changed,
    demands: new Map(),
    drivers: new Drivers(service, changed),
    metrics: createClaimMetrics(service, records),
    save: keepClaims(service, records),
  };
  const shared = bus.share(scope, claimsSnapshot, () => claimsState(context));
  const unpreparer = new Unpreparer(context);
  const sweepLater = sweepClaims(context, unpreparer);
  bus.handle(scope, prepareClaims, (request, call) =>
    prepare(call, context, request).finally(sweepLater),
  );
  bus.handle(scope, unprepareClaims, async ({ podUid }, call) => ({
    waitingFor: await unpreparer.answer(call, podUid),
  }));
  bus.handle(scope, listClaims, () => ({ claims: claimViews(context) }));
  service.addProblems(scope, () =>
    [...records.values()]
      .filter(({ unpreparing, parts }) => unpreparing && [...parts.values()].some((p) => p.failure))
      .map((record) => `namespace ${record.claim.namespace}, ${waitOf(record)}`),
  );
  return {
    followSockets: (sockets) => context.drivers.follow(sockets),
    dynamicResources: (podUid, container) => dynamicResourcesOf(context, podUid, container),
  };
}

function announceHealth(
  { service, records, drivers }: ClaimContext,
  announced: WeakMap<PreparedDevice, ClaimDeviceHealth>,
): void {
  for (const record of records.values()) {
    for (const each of devicesOf(record)) {
      const health = drivers.healthOf(each);
      if (health === (announced.get(each) ?? 'Unknown')) continue;
      announced.set(each, health);
      const { driver, pool, device } = each;
      const about = { claim: record.claim, driver, pool, device, health };
      service.bus.publish(claimDeviceHealthChanged, about);
    }
  }
}
