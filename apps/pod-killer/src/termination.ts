import type { TerminationView } from '@caulk/contracts';
import { messageOf, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { ContainerStop, RETRY_DELAYS, type StopContext } from './container-stop.js';
import type { Journal } from './journal.js';
import { stopOrder } from './plan.js';
import { isUnstarted, type LiveContainer, liveContainers, stopSandbox } from './runtime-calls.js';

const RELIST_PAUSE_MS = 50;
const START_POLL_MS = 250;
const AWAITING_START = 'the runtime to answer StartContainer';

/** The stop of one sandbox or container. Every error is retried: it ends only by finishing. */
export class Termination {
  readonly journal: Journal;
  readonly #context: StopContext;
  readonly #finished = new Wakeup();
  #stops: ContainerStop[] = [];
  #step = 'the runtime to list its containers';
  #failure: string | undefined;
  #done = false;

  constructor(context: StopContext, journal: Journal) {
    this.#context = context;
    this.journal = journal;
  }

  get view(): TerminationView {
    const { request, deadline } = this.journal;
    const { run, pod, target, reason } = request;
    const containers = this.#stops.flatMap(({ waitingFor }) => waitingFor ?? []);
    const own = this.#failure === undefined ? this.#step : `${this.#step} (${this.#failure})`;
    const waitingFor = containers.length > 0 ? containers : [own];
    return { run, pod, target, reason, deadline, waitingFor: this.#done ? [] : waitingFor };
  }

  /** Whether it is done, or gets done within the time. */
  async finishes(scope: Scope, withinMs: number): Promise<boolean> {
    if (!this.#done) await this.#finished.wait(scope, withinMs);
    return this.#done;
  }

  async run(scope: Scope): Promise<void> {
    const { runtime } = this.#context;
    const { target } = this.journal.request;
    // Listed again, as a start that was under way may have added a container.
    for (let round = 0; ; round++) {
      const isStarting = await this.#isStarting(scope);
      const live = await this.#retry(scope, 'the runtime to list its containers', (attempt) =>
        liveContainers(attempt, runtime, target),
      );
      if (live.length === 0 && !isStarting) break;
      if (live.length === 0) {
        this.#step = AWAITING_START;
        await scope.sleep(START_POLL_MS);
        continue;
      }
      if (round > 0) await scope.sleep(RELIST_PAUSE_MS);
      await this.#stopAll(scope, live);
    }
    if (target.kind === 'sandbox') {
      await this.#retry(scope, 'the runtime to take down its sandbox and network', (attempt) =>
        stopSandbox(attempt, runtime, target.id),
      );
    }
    await this.journal.discard();
    this.#done = true;
    this.#finished.notify();
  }

  /** A start ends by its call's deadline, even if pod-runner is never heard from again. */
  async #isStarting(scope: Scope): Promise<boolean> {
    const { journal } = this;
    const { runtime, service } = this.#context;
    const { starting } = journal.request;
    const isOver = journal.now() > journal.deadline + service.config.runtimeRequestTimeoutMs;
    if (starting === undefined || isOver) return false;
    return this.#retry(scope, AWAITING_START, (attempt) => isUnstarted(attempt, runtime, starting));
  }

  async #stopAll(scope: Scope, live: LiveContainer[]): Promise<void> {
    await this.journal.noteTelling();
    const stops = new Map<LiveContainer, ContainerStop>();
    for (const { container, after } of stopOrder(this.journal.request.containers, live)) {
      const earlier = after.flatMap((other) => stops.get(other) ?? []);
      stops.set(
        container,
        new ContainerStop(scope, this.#context, this.journal, container, earlier),
      );
    }
    this.#stops = [...stops.values()];
    await scope.wait(Promise.all(this.#stops.map(({ exited }) => exited)), NO_DEADLINE);
  }

  #retry<T>(scope: Scope, step: string, call: (scope: Scope) => Promise<T>): Promise<T> {
    const { service, changed } = this.#context;
    const onFailure = (error: unknown): void => {
      if (this.#failure === messageOf(error)) return;
      this.#failure = messageOf(error);
      const { run, pod } = this.journal.request;
      service.log.warn({ run, pod }, `a stop waits for ${step}: ${this.#failure}`);
      changed();
    };
    this.#step = step;
    this.#failure = undefined;
    changed();
    return retry(scope, { ...RETRY_DELAYS, onFailure }, call);
  }
}
