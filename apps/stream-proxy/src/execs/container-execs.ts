import type { Scope } from '@caulk/scope';
import { type Candidate, claim } from './claim.js';
import { areLookalikes, fits, type Wanted } from './match.js';
import { type HostProcess, isAlive } from './processes.js';

/** The longest that an exec is looked for, and so how far apart two lookalikes can start. */
export const START_WINDOW_MS = 10_000;
/** Well within the minute that the runtime's URL lasts. */
const TURN_TIMEOUT_MS = 30_000;

/** The first process of an exec, whoever started it. */
export interface Leader extends Candidate {
  process: HostProcess;
  claimed?: true;
}

/** One stream's exec, from its wish to start until its stream has ended. */
export class Exec {
  readonly wanted: Wanted;
  /** Whether its client has opened its streams, so that it is in line to start. */
  inLine = false;
  /** On the monotonic clock. */
  startedAt = Infinity;
  /** When the search for its process ended. */
  settledAt = Infinity;
  leader: Leader | undefined;
  readonly settled: Promise<void>;
  #settle = (): void => undefined;

  constructor(wanted: Wanted) {
    this.wanted = wanted;
    this.settled = new Promise((resolve) => (this.#settle = resolve));
  }

  settle(): void {
    this.settledAt = Math.min(this.settledAt, performance.now());
    this.#settle();
  }
}

/** Matches the execs of one container with the processes that start in it. In doubt it matches none. */
export class ContainerExecs {
  readonly #execs = new Set<Exec>();
  /** Those with no process yet. A start walks only these, however many execs are open. */
  readonly #unmatched = new Set<Exec>();
  /** Those that no exec had claimed at the last `add`. Only they are looked up in /proc. */
  #leaders: Leader[] = [];

  get isEmpty(): boolean {
    return this.#execs.size === 0;
  }

  /** Whether a process that starts now may be an exec's, or be mistaken for one. */
  get isExpecting(): boolean {
    const since = performance.now() - START_WINDOW_MS;
    return [...this.#execs]
      .reverse()
      .some(({ startedAt }) => startedAt > since && startedAt < Infinity);
  }

  enter(exec: Exec): void {
    this.#execs.add(exec);
    this.#unmatched.add(exec);
  }

  leave(exec: Exec): void {
    this.#execs.delete(exec);
    this.#unmatched.delete(exec);
  }

  add(leader: Leader): void {
    this.#leaders = this.#leaders.filter(({ claimed, process }) => !claimed && isAlive(process));
    this.#leaders.push(leader);
    this.match();
  }

  /** Only lookalikes start one at a time. One that has waited too long starts anyway. */
  async awaitTurn(scope: Scope, exec: Exec): Promise<void> {
    const ahead = [...this.#unmatched].filter(
      ({ wanted, inLine, settledAt }) =>
        inLine && settledAt === Infinity && areLookalikes(wanted, exec.wanted),
    );
    exec.inLine = true;
    if (ahead.length === 0) return;
    await scope
      .wait(Promise.all(ahead.map(({ settled }) => settled)), TURN_TIMEOUT_MS)
      .catch(() => scope.throwIfAborted());
  }

  /** Gives each exec that is being looked for its process, where that can now be told. */
  match(): void {
    const now = performance.now();
    const started = [...this.#unmatched].filter(({ startedAt }) => startedAt < Infinity);
    for (const exec of started.filter(({ settledAt }) => settledAt === Infinity)) {
      const rivals = started
        .filter((other) => other !== exec && !other.leader && other.settledAt > exec.startedAt)
        .map(({ wanted }) => wanted);
      const found = claim(exec.wanted, this.#unclaimedSince(exec), rivals, now);
      if (found === 'wait') continue;
      if (found !== 'unsure') {
        exec.leader = Object.assign(found, { claimed: true as const });
        this.#unmatched.delete(exec);
      }
      exec.settle();
    }
  }

  /** Whether another process that started at about the same time could be the exec instead. */
  async hasTwin(exec: Exec): Promise<boolean> {
    const { wanted, startedAt } = exec;
    const twins = (): Leader[] =>
      this.#unclaimedSince(exec).filter(
        ({ sighting, seenAt }) => seenAt - startedAt <= START_WINDOW_MS && fits(wanted, sighting),
      );
    const suspects = twins();
    if (suspects.length === 0) return false;
    // It may be another stream's, which has yet to claim it.
    const searching = [...this.#unmatched].filter((other) => other.startedAt < Infinity);
    await Promise.all(searching.map(({ settled }) => settled));
    return twins().some((twin) => suspects.includes(twin));
  }

  #unclaimedSince({ startedAt }: Exec): Leader[] {
    return this.#leaders.filter(
      (leader) => leader.seenAt >= startedAt && !leader.claimed && isAlive(leader.process),
    );
  }
}
