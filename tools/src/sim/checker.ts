import { messageOf } from '@caulk/scope';
import { INVARIANTS } from './invariants/index.js';
import type { Checks } from './invariants/invariant.js';
import type { World } from './world.js';

/** A call that hangs takes up to 4 minutes to fail, and a back-off lasts up to 5. */
const CONVERGE_WITHIN_MS = 15 * 60_000;
const POLL_MS = 5_000;

export interface Violation {
  invariant: string;
  message: string;
}

/** Holds a world to all the invariants. */
export class Checker {
  /** The first, as all that follows it proves nothing. */
  violation: Violation | undefined;
  /** The longest that the node has taken to converge. */
  slowestMs = 0;
  readonly #world: World;
  readonly #checks: (Checks & { name: string })[];
  readonly #afterStep: (() => void)[];
  readonly #atStart = new Map<string, string[]>();

  constructor(world: World) {
    this.#world = world;
    this.#checks = INVARIANTS.map((invariant) => {
      const { name } = invariant;
      return { name, ...invariant.watch(world, (message) => this.fail(name, message)) };
    });
    this.#afterStep = this.#checks.flatMap(({ afterStep }) => afterStep ?? []);
  }

  fail(invariant: string, message: string): void {
    if (this.violation) return;
    this.violation = { invariant, message };
    this.#world.kernel.trace.note('VIOLATION', `${invariant}: ${message}`);
  }

  afterStep(): void {
    for (const check of this.#afterStep) check();
  }

  async settle(): Promise<void> {
    await this.#until((checks) => checks.unsettled?.());
    if (this.violation) return;
    this.#world.manifests.forgetInterruptions();
    this.#world.events.emit('settled');
    this.#world.kernel.trace.note('simulation', 'the node has converged');
  }

  /** Takes what stays the same for two looks, so that no passing call counts. */
  async noteHoldings(): Promise<void> {
    await this.#until(async (checks) => {
      const changes = await this.#changes(checks);
      this.#atStart.set(checks.name, changes.now);
      return changes.differences;
    });
  }

  compareHoldings(): Promise<void> {
    return this.#until(async (checks) => (await this.#changes(checks)).differences);
  }

  async #changes({
    name,
    holdings,
  }: Checks & { name: string }): Promise<{ now: string[]; differences: string[] }> {
    const [before, now] = [this.#atStart.get(name) ?? [], (await holdings?.()) ?? []];
    const differences = [
      ...now.filter((each) => !before.includes(each)).map((each) => `new: ${each}`),
      ...before.filter((each) => !now.includes(each)).map((each) => `gone: ${each}`),
    ];
    return { now, differences };
  }

  async #until(
    complaintsOf: (checks: Checks & { name: string }) => string[] | Promise<string[]> | undefined,
  ): Promise<void> {
    const world = this.#world;
    const first = async (): Promise<Violation | undefined> => {
      for (const checks of this.#checks) {
        const complaints = await Promise.resolve(complaintsOf(checks)).catch((error: unknown) => [
          messageOf(error),
        ]);
        if (complaints?.length) return { invariant: checks.name, message: complaints.join('\n  ') };
      }
      return undefined;
    };
    for (const began = world.now; ;) {
      // Never in step with a timer of the node.
      await world.scope.sleep(POLL_MS * (0.5 + world.random.fraction()));
      const complaint = await first();
      this.slowestMs = Math.max(this.slowestMs, world.now - began);
      if (!complaint) return;
      if (world.now - began < CONVERGE_WITHIN_MS) continue;
      this.fail(
        complaint.invariant,
        `after ${CONVERGE_WITHIN_MS / 60_000} minutes with no fault:\n  ${complaint.message}`,
      );
      return;
    }
  }
}
