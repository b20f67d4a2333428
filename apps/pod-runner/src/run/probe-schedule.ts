import type { Probe } from '@caulk/pod-spec';

const FIRST_PAUSE_MS = 250;

/**
 * When a container is probed. A failure counts once in each period, at its end, so an app has
 * `failureThreshold` whole periods. An eager probe also tries in between, until it first passes.
 */
export class ProbeSchedule {
  dueAt: number;
  readonly #periodMs: number;
  #countsAt: number;
  #pauseMs: number;

  constructor(
    { initialDelaySeconds = 0, periodSeconds = 10 }: Probe,
    startedAt: number,
    eager: boolean,
  ) {
    const delayedTo = startedAt + initialDelaySeconds * 1000;
    this.#periodMs = periodSeconds * 1000;
    this.#countsAt = delayedTo + this.#periodMs;
    this.#pauseMs = eager ? FIRST_PAUSE_MS : Infinity;
    this.dueAt = eager ? delayedTo : this.#countsAt;
  }

  /** Takes in the try that was due, and says whether its result counts. */
  note(beganAt: number, passed: boolean): boolean {
    // A timer may fire a moment early.
    const counts = passed || Math.max(beganAt, this.dueAt) >= this.#countsAt;
    if (counts) this.#countsAt = beganAt + this.#periodMs;
    if (passed) this.#pauseMs = Infinity;
    this.dueAt = Math.min(this.#countsAt, beganAt + this.#pauseMs);
    this.#pauseMs *= 2;
    return counts;
  }
}
