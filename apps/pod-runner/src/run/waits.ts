import { type AboutPod, podWaiting } from '@caulk/contracts';
import { isUnreachable } from '@caulk/cri';
import { backoffMs, messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { announce, shortened, withoutIds } from '../pod/events.js';
import { DeviceWait, WaitingError } from '../pod/waiting.js';
import type { Wait } from './plan.js';

const BACKOFF = { firstDelayMs: 100, maxDelayMs: 5_000 };
export const RUNTIME_NOT_READY = 'RuntimeNotReady';

interface TimedWait extends Wait {
  failures: number;
  forDevices: boolean;
  cancelTimer: () => void;
}

/** Why a run's sandbox and containers cannot start yet, each with its own back-off. */
export class Waits {
  readonly containers = new Map<string, TimedWait>();
  pod: TimedWait | undefined;
  readonly #scope: Scope;
  readonly #service: Service;
  readonly #about: AboutPod;
  readonly #changed: () => void;
  #deviceChanges = 0;

  constructor(scope: Scope, service: Service, about: AboutPod, changed: () => void) {
    this.#scope = scope;
    this.#service = service;
    this.#about = about;
    this.#changed = changed;
  }

  /** Returns what records the failure of a try that begins now, the pod's if no container is named. */
  beginTry(container: string | undefined, fallbackReason: string): (error: unknown) => void {
    const deviceChanges = this.#deviceChanges;
    return (error) => {
      const before = this.#of(container);
      before?.cancelTimer();
      const failures = (before?.failures ?? 0) + 1;
      const known = error instanceof WaitingError ? error : undefined;
      const forDevices = error instanceof DeviceWait;
      // The answer may be older than a change that came while it was on its way.
      const outdated = forDevices && deviceChanges !== this.#deviceChanges;
      const delayMs = known?.retryAfterMs ?? backoffMs(BACKOFF, outdated ? 1 : failures);
      const reason = known?.reason ?? (isUnreachable(error) ? RUNTIME_NOT_READY : fallbackReason);
      const message = shortened(messageOf(error));
      const cancelTimer = this.#scope.after(delayMs, () => this.#makeDue(wait));
      const wait: TimedWait = { reason, message, due: false, failures, forDevices, cancelTimer };
      if (container === undefined) this.pod = wait;
      else this.containers.set(container, wait);
      const isRepeat =
        reason === before?.reason && withoutIds(message) === withoutIds(before.message);
      // A runtime that is down is reported once, not once for each pod.
      if (!isRepeat && reason !== RUNTIME_NOT_READY) {
        announce(this.#service, podWaiting, { ...this.#about, container, reason, message }, 'warn');
      }
      this.#changed();
    };
  }

  clear(container?: string): void {
    const wait = this.#of(container);
    if (!wait) return;
    wait.cancelTimer();
    if (container === undefined) this.pod = undefined;
    else this.containers.delete(container);
    this.#changed();
  }

  clearAll(): void {
    for (const container of [undefined, ...this.containers.keys()]) this.clear(container);
  }

  /** Cuts the back-offs short, since what they waited for may be there now. */
  retryNow(cause: 'devices' | 'runtime'): void {
    if (cause === 'devices') this.#deviceChanges++;
    for (const wait of [this.pod, ...this.containers.values()]) {
      if (wait?.forDevices === (cause === 'devices')) this.#makeDue(wait);
    }
  }

  #of(container: string | undefined): TimedWait | undefined {
    return container === undefined ? this.pod : this.containers.get(container);
  }

  #makeDue(wait: TimedWait): void {
    wait.cancelTimer();
    wait.due = true;
    this.#changed();
  }
}
