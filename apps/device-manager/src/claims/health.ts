import type { ClaimDeviceHealth } from '@caulk/contracts';
import { watchDraHealth } from '@caulk/plugin-client/dra';
import { type DeviceHealth, HealthStatus } from '@caulk/proto/dra-health';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

const DEFAULT_TIMEOUT_MS = 30_000;
const REOPEN_MS = 5_000;
const MAX_DEVICES = 65_536;
/** A pool's name has up to 253 characters, and a device's 63. */
const MAX_KEY_LENGTH = 320;

const HEALTH = new Map<HealthStatus, ClaimDeviceHealth>([
  [HealthStatus.HEALTHY, 'Healthy'],
  [HealthStatus.UNHEALTHY, 'Unhealthy'],
]);

/** What one driver has said of its devices, for as long as that counts. */
export class DriverHealth {
  readonly #scope: Scope;
  readonly #onChange: () => void;
  readonly #devices = new Map<string, { health: ClaimDeviceHealth; expiresAt: number }>();
  #cancelTimer = (): void => undefined;

  constructor(scope: Scope, { env, log }: Service, endpoint: string, onChange: () => void) {
    this.#scope = scope;
    this.#onChange = onChange;
    scope.task('dra-health', endpoint, async (task) => {
      for (;;) {
        const isServed = await watchDraHealth(task, env, endpoint, (devices) =>
          this.#take(devices),
        ).catch((error: unknown) => {
          task.throwIfAborted();
          log.debug({ endpoint }, `the DRA health stream has ended: ${messageOf(error)}`);
          return true;
        });
        this.#expire(Infinity);
        if (!isServed) return;
        await task.sleep(REOPEN_MS);
      }
    });
  }

  of(pool: string, device: string): ClaimDeviceHealth {
    return this.#devices.get(`${pool}/${device}`)?.health ?? 'Unknown';
  }

  #take(reported: DeviceHealth[]): void {
    const now = this.#scope.clock.monotonic();
    let changed = false;
    for (const { device, health: status, healthCheckTimeoutSeconds: seconds } of reported) {
      const key = `${device?.poolName ?? ''}/${device?.deviceName ?? ''}`;
      const before = this.#devices.get(key);
      if (!before && (key.length > MAX_KEY_LENGTH || this.#devices.size >= MAX_DEVICES)) continue;
      const health = HEALTH.get(status) ?? 'Unknown';
      const lifeMs = seconds > 0 ? Number(seconds) * 1000 : DEFAULT_TIMEOUT_MS;
      this.#devices.set(key, { health, expiresAt: now + lifeMs });
      changed ||= health !== before?.health;
    }
    this.#expire(now, changed);
  }

  #expire(now: number, changed = false): void {
    const count = this.#devices.size;
    let next = Infinity;
    for (const [key, { expiresAt }] of this.#devices) {
      if (expiresAt <= now) this.#devices.delete(key);
      else next = Math.min(next, expiresAt);
    }
    this.#cancelTimer();
    if (next < Infinity) {
      this.#cancelTimer = this.#scope.after(next - now, () => this.#expire(next));
    }
    if (changed || this.#devices.size < count) this.#onChange();
  }
}
