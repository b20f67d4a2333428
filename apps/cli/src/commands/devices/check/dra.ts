import { realEnv } from '@caulk/env/real';
import { quote } from '@caulk/plugin-client';
import {
  DRA_CALL_TIMEOUT_MS,
  type DraDevice,
  type DraEndpoint,
  prepareDraClaims,
  unprepareDraClaims,
  watchDraHealth,
} from '@caulk/plugin-client/dra';
import { type DeviceHealth, HealthStatus } from '@caulk/proto/dra-health';
import { type Scope, TimeoutError } from '@caulk/scope';
import type { ClaimOrder } from './driver-flags.js';
import { Life } from './life.js';
import { type Report, untilFailure } from './report.js';

const MAX_NAMED_DEVICES = 10;

export interface DraDriver extends DraEndpoint {
  /** Whether its registration names the health service. Undefined if it has no registration. */
  offersHealth: boolean | undefined;
}

/** Prepares the claim and unprepares it, each twice, and reads the devices' health in between. */
export async function checkClaim(
  check: Scope,
  report: Report,
  driver: DraDriver,
  { namespace, name, uid }: ClaimOrder,
  userTimeoutMs: number,
): Promise<void> {
  check.throwIfAborted();
  await using life = new Life(check, report);
  const timeoutMs = Math.min(userTimeoutMs, DRA_CALL_TIMEOUT_MS);
  const ask = (call: typeof prepareDraClaims) => async (): Promise<DraDevice[]> => {
    const results = await call(life.scope, realEnv, driver, [{ namespace, name, uid }], timeoutMs);
    const { error, devices = [] } = results.get(uid) ?? {};
    if (error !== undefined) throw new Error(error);
    return devices;
  };
  const [prepare, unprepare] = [ask(prepareDraClaims), ask(unprepareDraClaims)];

  await untilFailure(async () => {
    await life.must('prepare', async () => {
      const first = describeDevices(await prepare());
      const second = describeDevices(await life.repeat(prepare));
      if (first.join() === second.join()) return `twice, with ${listed(first)}`;
      throw new Error(
        `it is not idempotent: it gave ${listed(first)}, and then ${listed(second)} (a host that restarts prepares again, so give the same devices)`,
      );
    });
    life.goOn();
    await checkHealth(life, check, driver, timeoutMs);
  });
  // A host unprepares after a failed prepare too.
  await life.point('unprepare', async () => {
    await life.whenFree(timeoutMs, unprepare).catch((error: unknown) => {
      (error as Error).message += ' (the claim may still be prepared)';
      throw error;
    });
    await life.repeat(unprepare);
    return 'twice';
  });
}

async function checkHealth(
  life: Life,
  check: Scope,
  { endpoint, offersHealth }: DraDriver,
  timeoutMs: number,
): Promise<void> {
  if (offersHealth === false) {
    life.say('health', 'skip', 'its registration names no DRAResourceHealth service');
    return;
  }
  const first = firstReport(check, endpoint, timeoutMs);
  if ((await first.catch(() => [])) === undefined && !offersHealth) {
    life.say('health', 'skip', 'it has no DRAResourceHealth service');
    return;
  }
  await life.point('health', async () => {
    life.goOn();
    const devices = await first;
    if (!devices) {
      throw new Error('NodeWatchResources is unimplemented: serve it, or do not register it');
    }
    if (devices.some(({ device }) => !device?.poolName || !device.deviceName)) {
      throw new Error('a device in its report has no pool or no name: give both');
    }
    const healthy = devices.filter(({ health }) => health === HealthStatus.HEALTHY);
    return `${healthy.length} of ${devices.length} devices healthy`;
  });
}

/** Undefined if the driver has no such service. */
async function firstReport(
  parent: Scope,
  endpoint: string,
  timeoutMs: number,
): Promise<DeviceHealth[] | undefined> {
  await using scope = parent.child('health');
  const report = new Promise<DeviceHealth[] | undefined>((resolve, reject) => {
    watchDraHealth(scope, realEnv, endpoint, resolve).then((served) => {
      if (served) reject(new Error('NodeWatchResources ended with no report: keep it open'));
      else resolve(undefined);
    }, reject);
  });
  return await scope.wait(report, timeoutMs).catch((cause: unknown) => {
    if (!(cause instanceof TimeoutError)) throw cause;
    throw new Error(`no report in ${timeoutMs} ms: send one as soon as the stream opens`, {
      cause,
    });
  });
}

function describeDevices(devices: DraDevice[]): string[] {
  return devices
    .map(({ poolName, deviceName, cdiDeviceIds }) => {
      const name = `${poolName}/${deviceName}`;
      if (!poolName || !deviceName) {
        throw new Error(`the device ${quote(name)} has no pool or no name: give both`);
      }
      return cdiDeviceIds.length > 0 ? `${name} as ${cdiDeviceIds.toSorted().join(' ')}` : name;
    })
    .sort();
}

function listed(devices: string[]): string {
  const more = devices.length - MAX_NAMED_DEVICES;
  const named = devices.slice(0, MAX_NAMED_DEVICES).join(', ') || 'no device';
  return more > 0 ? `${named} and ${more} more` : named;
}
