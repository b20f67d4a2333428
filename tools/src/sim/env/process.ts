import { type Clock, Scope } from '@caulk/scope';
import type { Kernel } from './kernel.js';

/** One life of a program. Once it is killed, nothing that it waits for comes and nothing that it does counts. */
export class Process {
  readonly kernel: Kernel;
  readonly name: string;
  readonly clock: Clock;
  readonly scope: Scope;
  alive = true;
  /** It is killed just after this many more of its steps. */
  stepsLeft = Infinity;
  readonly #atDeath = new Set<() => void>();
  /** While it is frozen, the steps that have come due. */
  #backlog: (() => void)[] | undefined;

  constructor(kernel: Kernel, name: string) {
    const { scheduler } = kernel;
    const startedAt = scheduler.now;
    this.kernel = kernel;
    this.name = name;
    this.clock = {
      now: () => kernel.wallTime,
      monotonic: () => scheduler.now - startedAt,
      startTimer: (delayMs, fire) => {
        // As in Node, so that a loop of timers lets time pass. A frozen one can still be cancelled.
        let due: (() => void) | undefined = fire;
        const cancel = scheduler.after(delayMs >= 1 ? delayMs : 1, () => this.wake(() => due?.()));
        return () => {
          due = undefined;
          cancel();
        };
      },
    };
    this.scope = Scope.root('process', name, {
      clock: this.clock,
      onError: (error) => {
        if (this.alive) kernel.events.emit('uncaught', name, error);
      },
    });
  }

  get frozen(): boolean {
    return this.#backlog !== undefined;
  }

  /** Runs a step of this process now, or when it thaws. */
  wake(step: () => void): void {
    if (this.alive && this.stepsLeft-- <= 0) this.kill();
    if (!this.alive) return;
    if (this.#backlog) this.#backlog.push(step);
    else step();
  }

  after(delayMs: number, step: () => void): void {
    this.kernel.scheduler.after(delayMs, () => this.wake(step));
  }

  /** A system call. It takes effect after a while. Often the answer takes another, and a kill can come between. */
  perform<T>(latencyMs: () => number, effect: () => T): Promise<T> {
    const answer = (settle: () => void): void =>
      this.kernel.random.chance(0.3) ? this.after(latencyMs(), settle) : settle();
    return new Promise((resolve, reject: (error: Error) => void) => {
      this.after(latencyMs(), () => {
        try {
          const result = effect();
          answer(() => resolve(result));
        } catch (error) {
          answer(() => reject(error as Error));
        }
      });
    });
  }

  /** What the kernel holds for it, until `scope` closes or the process dies. */
  hold(scope: Scope, kind: string, release: () => void): void {
    const forget = this.onDeath(release);
    scope.defer(() => {
      if (forget()) release();
    }, kind);
  }

  /** Returns what removes the hook, and says whether it was still there. */
  onDeath(hook: () => void): () => boolean {
    if (this.alive) this.#atDeath.add(hook);
    else hook();
    return () => this.#atDeath.delete(hook);
  }

  /** SIGSTOP, and SIGCONT when `scope` closes. */
  freeze(scope: Scope): void {
    if (this.#backlog) return;
    const backlog = (this.#backlog = []);
    scope.defer(() => {
      const next = (): void => {
        const step = this.alive ? (backlog as (() => void)[]).shift() : undefined;
        if (!step) return void (this.#backlog = undefined);
        step();
        this.kernel.scheduler.after(0, next);
      };
      next();
    });
  }

  kill(): void {
    if (!this.alive) return;
    this.alive = false;
    this.kernel.trace.note(this.name, 'is gone');
    const hooks = [...this.#atDeath];
    this.#atDeath.clear();
    for (const hook of hooks) hook();
  }
}
