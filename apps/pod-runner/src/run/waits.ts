import { type AboutPod, podWaiting } from '@caulk/contracts';
import { isUnreachable } from '@caulk/cri';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { announce, shortened, withoutIds } from '../pod/events.js';
import { DeviceWait, WaitingError } from '../pod/waiting.js';
import type { Hold } from './plan.js';

const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 5_000;

export const RUNTIME_NOT_READY = 'RuntimeNotReady';

/** Why a run's pod and containers cannot start yet, each with its own backoff. */
export class Holds {
  readonly containers = new Map<string, Hold>();
  pod: Hold | undefined;
  readonly #service: Service;
  readonly #about: AboutPod;
  readonly #changed: () => void;
  #deviceChanges = 0;

  constructor(service: Service, about: AboutPod, changed: () => void) {
    this.#service = service;
    this.#about = about;
    this.#changed = changed;
  }

  /** Returns what records the failure of a try that begins now. */
  beginTry(container: string | undefined, fallbackReason: string): (error: unknown) => void {
    const deviceChanges = this.#deviceChanges;
    return (error) => {
      const before = container === undefined ? this.pod : this.containers.get(container);
      const failures = (before?.failures ?? 0) + 1;
      const known = error instanceof WaitingError ? error : undefined;
      const forDevices = error instanceof DeviceWait;
      const backoffMs = Math.min(FIRST_RETRY_MS * 2 ** (failures - 1), LAST_RETRY_MS);
      // The answer may be older than a change that came while it was on its way.
      const outdated = forDevices && deviceChanges !== this.#deviceChanges;
      const retryAt =
        this.#service.env.clock.now() +
        (outdated ? FIRST_RETRY_MS : (known?.retryAfterMs ?? backoffMs));
      const reason = known?.reason ?? (isUnreachable(error) ? RUNTIME_NOT_READY : fallbackReason);
      const message = shortened(messageOf(error));
      const hold = { reason, message, retryAt, failures, forDevices };
      if (container === undefined) this.pod = hold;
      else this.containers.set(container, hold);
      const isRepeat =
        reason === before?.reason && withoutIds(message) === withoutIds(before.message);
      // A runtime that is down is reported once, not once for each pod.
      if (!isRepeat && reason !== RUNTIME_NOT_READY) {
        announce(this.#service, podWaiting, { ...this.#about, container, reason, message }, 'warn');
      }
      this.#changed();
    };
  }

  clearPod(): void {
    if (!this.pod) return;
    this.pod = undefined;
    this.#changed();
  }

  clearContainer(name: string): void {
    if (this.containers.delete(name)) this.#changed();
  }

  /** Cuts the backoffs short, since what they waited for may be there now. */
  retryNow(cause: 'devices' | 'runtime'): void {
    if (cause === 'devices') this.#deviceChanges++;
    const holds = [...(this.pod ? [this.pod] : []), ...this.containers.values()];
    const due = holds.filter(({ forDevices }) => forDevices === (cause === 'devices'));
    for (const hold of due) hold.retryAt = 0;
    if (due.length > 0) this.#changed();
  }
}
