import { GrpcError, implement, type Implementation } from '@caulk/grpc';
import { type Claim, DRAPluginService } from '@caulk/proto/dra';
import { DeviceHealth, DRAResourceHealthService, HealthStatus } from '@caulk/proto/dra-health';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import { cdiFileOf, cdiNameOf, CLAIM_KINDS, DRA_DRIVERS } from '../cluster/catalogue.js';
import type { Cluster } from '../cluster/index.js';
import type { World } from '../world.js';
import type { Actor } from './actor.js';
import { driverWork, serveDriver } from './driver-work.js';

const HEALTH_REPORT_MS = 20_000;

export function draActorOf(driver: string): string {
  return driver.replace(/\..*/, '-dra');
}

export function draDrivers(cluster: Cluster): Actor[] {
  return DRA_DRIVERS.map((name) => ({
    name: draActorOf(name),
    kind: 'plugin',
    start({ scope }, env, world) {
      const info = { type: 'DRAPlugin', name, supportedVersions: ['v1.DRAPlugin'] };
      const health = name === DRA_DRIVERS[0] ? [healthService(world)] : [];
      return serveDriver(scope, env, world, info, [
        draService(scope, world, cluster, name),
        ...health,
      ]);
    },
  }));
}

function draService(scope: Scope, world: World, cluster: Cluster, driver: string): Implementation {
  const { files, trace } = world.kernel;
  const { prepared } = cluster.storage;
  const work = driverWork(scope, world, cluster);

  /** Resolves to the claim's error. Some failures fail the whole call. */
  const serve = async (
    call: Scope,
    method: 'prepare' | 'unprepare',
    request: Claim,
  ): Promise<string> => {
    const cdiName = cdiNameOf(driver, request.uid);
    try {
      await work(call, { method, subject: request.uid, request }, () => {
        trace.note(scope.name, `does ${method} of ${request.uid}`);
        if (method === 'prepare') {
          prepared.add(cdiName);
          files.makeDirectory('/run/cdi');
          files.write(cdiFileOf(cdiName), '{}');
        } else {
          prepared.delete(cdiName);
          files.remove(cdiFileOf(cdiName));
        }
      });
      return '';
    } catch (error) {
      if (!(error instanceof GrpcError) || world.random.chance(0.5)) throw error;
      return messageOf(error);
    }
  };

  return implement(DRAPluginService, {
    async nodePrepareResources({ claims }, call) {
      const results = claims.map(async (claim) => {
        const error = await serve(call.scope, 'prepare', claim);
        const cdiDeviceIds = [cdiNameOf(driver, claim.uid)];
        const device = { requestNames: [], poolName: 'sim', deviceName: claim.name, cdiDeviceIds };
        return [claim.uid, { error, devices: error ? [] : [device] }] as const;
      });
      return { claims: Object.fromEntries(await Promise.all(results)) };
    },
    async nodeUnprepareResources({ claims }, call) {
      const results = claims.map(
        async (claim) =>
          [claim.uid, { error: await serve(call.scope, 'unprepare', claim) }] as const,
      );
      return { claims: Object.fromEntries(await Promise.all(results)) };
    },
  });
}

/** Its devices are unhealthy while any device of the node is broken. */
function healthService({ events, unhealthy }: World): Implementation {
  return implement(DRAResourceHealthService, {
    async nodeWatchResources(_request, { scope, send }) {
      const changed = new Wakeup();
      scope.on(events, 'healthChanged', changed.notify);
      for (;;) {
        const health = unhealthy.size > 0 ? HealthStatus.UNHEALTHY : HealthStatus.HEALTHY;
        const devices = Object.keys(CLAIM_KINDS).map((deviceName) =>
          DeviceHealth.fromPartial({ device: { poolName: 'sim', deviceName }, health }),
        );
        await send({ devices });
        await changed.wait(scope, HEALTH_REPORT_MS);
      }
    },
  });
}
