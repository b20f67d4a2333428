import {
  type AboutContainer,
  containerKilled,
  containerStopping,
  preStopFailed,
} from '@caulk/contracts';
import type { Runtime } from '@caulk/cri';
import { runHook } from '@caulk/pod-actions';
import type { LifecycleHandler } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, retry, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Journal } from './journal.js';
import { killTime, SIGNAL_TAKES_MS } from './plan.js';
import { type LiveContainer, liveContainers, stopContainer } from './runtime-calls.js';

const EXIT_POLL_MS = 250;

export const RETRY_DELAYS = { firstDelayMs: 50, maxDelayMs: 500 };

export interface StopContext {
  service: Service;
  runtime: Runtime;
  /** Whether a termination other than the journal's has begun this container's hook. */
  hookedElsewhere: (journal: Journal, containerId: string) => boolean;
  /** Tells followers that what a termination waits for has changed. */
  changed: () => void;
}

/** Takes one container from running to exited: its hook, its stop signal, and SIGKILL when due. */
export class ContainerStop {
  /** Resolves when the container has exited. It stays pending if the scope closes first. */
  readonly exited: Promise<void>;
  readonly #context: StopContext;
  readonly #journal: Journal;
  readonly #container: LiveContainer;
  readonly #after: readonly ContainerStop[];
  #step: string | undefined = 'to be signalled';
  #failure: string | undefined;

  constructor(
    owner: Scope,
    context: StopContext,
    journal: Journal,
    container: LiveContainer,
    after: readonly ContainerStop[],
  ) {
    this.#context = context;
    this.#journal = journal;
    this.#container = container;
    this.#after = after;
    const scope = owner.child('container-stop', container.name);
    this.exited = new Promise((resolve) => {
      const onExit = (): void => {
        this.#show(undefined);
        scope.end();
        resolve();
      };
      scope.task('graceful-stop', '', (task) => this.#stopGracefully(task, onExit));
      scope.task('deadline', '', (task) => this.#killWhenDue(task).then(onExit));
    });
  }

  get waitingFor(): string | undefined {
    if (this.#step === undefined) return undefined;
    const failure = this.#failure === undefined ? '' : ` (${this.#failure})`;
    return `container ${this.#container.name} ${this.#step}${failure}`;
  }

  get #about(): AboutContainer {
    const { run, pod } = this.#journal.request;
    return { run, pod, container: this.#container.name, containerId: this.#container.id };
  }

  /** A sidecar is never killed before a container that it serves. */
  #killTime(): number {
    const served = this.#after.filter((stop) => stop.#step !== undefined);
    return Math.max(...[this, ...served].map((stop) => stop.#ownKillTime()));
  }

  /** It keeps moving ahead until the container has had its signal. */
  #ownKillTime(): number {
    const journal = this.#journal;
    const { id } = this.#container;
    const limits = { ...journal.request, deadline: journal.deadline };
    const waited = journal.hookOf(id) !== undefined || this.#after.length > 0;
    return killTime(limits, journal.signalOf(id) ?? journal.now(), waited);
  }

  async #stopGracefully(scope: Scope, onExit: () => void): Promise<void> {
    const journal = this.#journal;
    const { id, name, running } = this.#container;
    const { reason, containers } = journal.request;
    const hook = containers.find((spec) => spec.name === name)?.preStop;
    const begun = this.#context.hookedElsewhere(journal, id);
    const waits = begun || this.#after.length > 0;
    // Until StopContainer is called, nothing else would tell of an exit.
    const watching =
      hook || waits
        ? scope.task('exit-watch', '', (task) => this.#watchForExit(task).then(onExit))
        : undefined;
    if (begun) {
      this.#show('to finish a stop that had already begun');
      await journal.until(scope, () => journal.deadline);
    } else {
      const deadline = new Date(journal.deadline).toISOString();
      this.#context.service.bus.publish(containerStopping, { ...this.#about, reason, deadline });
      if (hook && running) await this.#runPreStop(scope, hook);
    }
    if (this.#after.length > 0) {
      this.#show('to get its turn, as a sidecar stops last');
      await this.#beforeDeadline(scope, (turn) =>
        turn.wait(Promise.all(this.#after.map(({ exited }) => exited)), NO_DEADLINE),
      );
    }
    if (this.#killTime() <= journal.now()) return;
    watching?.end();
    this.#show('to exit after its stop signal');
    await this.#retry(scope, (attempt) => {
      if (!waits) journal.postponeIfUntold();
      return this.#signal(attempt);
    });
    onExit();
  }

  /** Resolves when the container has exited. A call that fails at once counts as no signal. */
  async #signal(scope: Scope): Promise<void> {
    const journal = this.#journal;
    const { id } = this.#container;
    const sentAt = journal.now();
    const takeBack =
      journal.signalOf(id) === undefined &&
      scope.after(SIGNAL_TAKES_MS, () => journal.noteSignal(id, sentAt));
    // The runtime's timer is only a net, for when this process is frozen.
    const seconds = Math.max(0, Math.ceil((this.#killTime() - sentAt) / 1000));
    try {
      await stopContainer(scope, this.#context.runtime, id, seconds);
    } catch (error) {
      if (takeBack) takeBack();
      if (!scope.aborted) await journal.noteUndelivered();
      throw error;
    }
  }

  async #killWhenDue(scope: Scope): Promise<void> {
    await this.#journal.until(scope, () => this.#killTime());
    scope.throwIfAborted();
    this.#show('to die of SIGKILL');
    const about = this.#about;
    this.#context.service.bus.publish(containerKilled, about);
    this.#context.service.log.warn(about, 'the grace period is over: sending SIGKILL');
    await this.#retry(scope, (attempt) =>
      stopContainer(attempt, this.#context.runtime, this.#container.id, 0),
    );
  }

  async #runPreStop(scope: Scope, hook: LifecycleHandler): Promise<void> {
    const journal = this.#journal;
    const { id, name } = this.#container;
    const earlier = journal.hookOf(id);
    if (earlier?.endedAt !== undefined) return;
    if (!earlier && journal.now() >= journal.deadline) return;
    const beganAt = earlier?.beganAt ?? journal.now();
    this.#show('to finish its preStop hook');
    if (!earlier) await journal.noteHook(id, { beganAt });
    const { podIP, containers } = journal.request;
    const ports = containers.find((spec) => spec.name === name)?.ports ?? [];
    const target = { runtime: this.#context.runtime, containerId: id, podIP, ports };
    try {
      const inTime = await this.#beforeDeadline(scope, async (hookScope) => {
        if (!earlier) return runHook(hookScope, hook, target);
        // Only a sleep can be taken up where a restart cut it off.
        if (!hook.sleep) throw new Error('a restart of the agent cut it off');
        return hookScope.sleep(beganAt + hook.sleep.seconds * 1000 - journal.now());
      });
      if (!inTime) throw new Error('it used up the grace period');
    } catch (error) {
      scope.throwIfAborted();
      const failure = { ...this.#about, message: messageOf(error) };
      this.#context.service.bus.publish(preStopFailed, failure);
      this.#context.service.log.warn(failure, 'a preStop hook failed');
    }
    await journal.noteHook(id, { beganAt, endedAt: journal.now() });
    scope.throwIfAborted();
  }

  /** Resolves false if the deadline cut the work short. */
  async #beforeDeadline(owner: Scope, work: (scope: Scope) => Promise<unknown>): Promise<boolean> {
    await using scope = owner.child('before-deadline');
    const journal = this.#journal;
    scope.task('deadline', '', async (task) => {
      await journal.until(task, () => journal.deadline);
      scope.end();
    });
    try {
      await work(scope);
      return true;
    } catch (error) {
      owner.throwIfAborted();
      if (scope.aborted) return false;
      throw error;
    }
  }

  async #watchForExit(scope: Scope): Promise<void> {
    const target = { kind: 'container', id: this.#container.id } as const;
    for (;;) {
      await scope.sleep(EXIT_POLL_MS);
      const live = await liveContainers(scope, this.#context.runtime, target).catch(() => null);
      if (live?.length === 0) return;
    }
  }

  #retry(scope: Scope, call: (attempt: Scope) => Promise<void>): Promise<void> {
    const onFailure = (error: unknown): void => {
      if (this.#failure === messageOf(error)) return;
      this.#failure = messageOf(error);
      this.#context.changed();
    };
    return retry(scope, { ...RETRY_DELAYS, onFailure }, call);
  }

  #show(step: string | undefined): void {
    this.#step = step;
    this.#context.changed();
  }
}
