import type { Scope } from '@caulk/scope';

/** The execs of one container. They start one at a time, so that each new process has one claimant. */
export class Lane {
  /** The exec IDs that are known to belong to a stream. */
  readonly claimed = new Set<string>();
  /** Resolves when the exec that is starting now has made its claim. */
  current: Promise<void> = Promise.resolve();
  #last: Promise<unknown> = Promise.resolve();

  /** Resolves, once it is the caller's turn, to what ends that turn. */
  async take(scope: Scope, timeoutMs: number): Promise<() => void> {
    let release = (): void => undefined;
    const released = new Promise<void>((resolve) => (release = resolve));
    const earlier = this.#last;
    this.#last = earlier.then(() => released);
    try {
      await scope.wait(earlier, timeoutMs, "the container's other execs to start");
    } catch (error) {
      release();
      throw error;
    }
    this.current = released;
    return release;
  }
}

/** A container has a lane for as long as it has an exec. */
export class Lanes {
  readonly #lanes = new Map<string, { lane: Lane; users: number }>();

  /** The caller must call `leave` once. It may outlast its scope, to reap during a shutdown. */
  join(containerId: string): { lane: Lane; leave: () => void } {
    const entry = this.#lanes.get(containerId) ?? { lane: new Lane(), users: 0 };
    this.#lanes.set(containerId, entry);
    entry.users++;
    const leave = (): void => {
      if (--entry.users === 0) this.#lanes.delete(containerId);
    };
    return { lane: entry.lane, leave };
  }
}
