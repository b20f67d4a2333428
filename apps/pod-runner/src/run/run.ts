import { heldForRun } from '@caulk/contracts';
import { isUnreachable } from '@caulk/cri';
import { isScheduled } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, retry, type Scope } from '@caulk/scope';
import { labelOf } from '../pod/identity.js';
import { hasStarted } from './announce.js';
import { runContainerWorkers } from './container-workers.js';
import type { RunContext } from './context.js';
import { removeAllContainers, removeSandbox } from './garbage.js';
import { checkHostPorts } from './host-ports.js';
import { Observer } from './observer.js';
import {
  afterRetirement,
  afterStop,
  type Ending,
  type Finished,
  isFinished,
  isRetired,
  type Phase,
  type Stop,
  stopIn,
} from './phase.js';
import { type Observed, plan, type StartStep, type Step } from './plan.js';
import { runProblems } from './problems.js';
import { type RunRecord, spansRun } from './record.js';
import { Starter } from './starter.js';
import { RunState } from './state.js';
import { stopSandboxes } from './stopping.js';

const CLEAN_UP_BACKOFF = { firstDelayMs: 50, maxDelayMs: 5_000 };
const ADOPTION_BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 60_000 };
/** After a step that has failed in a way that nothing foresaw. */
const FAULT_PAUSE_MS = 1_000;
/** A clean-up that has failed this often in a row is a problem. */
const STUBBORN_FAILURES = 5;

/** The kubelet's words for steps. The others are a `sync`. */
const OPERATIONS: Partial<Record<StartStep['do'], 'create' | 'update'>> = {
  createSandbox: 'create',
  resize: 'update',
};

/** `new` has nothing in the runtime yet, and `found` is in the runtime but has no record on disk. */
export type Provenance = 'new' | 'stored' | 'found';

/** One life of a pod. It takes the steps that `plan` gives, until the last has removed it. */
export class Run {
  readonly state: RunState;
  readonly observer: Observer;
  readonly #scope: Scope;
  /** Owns all that acts on a pod that may have a container. */
  readonly #unfinished: Scope;
  readonly #starter: Starter;
  #hasWorkers = false;
  #startStep: Scope | undefined;
  #cleanUpProblem: string | undefined;

  constructor(scope: Scope, context: RunContext, record: RunRecord, provenance: Provenance) {
    this.#scope = scope;
    this.state = new RunState(scope, context, record, provenance === 'stored');
    this.observer = new Observer(scope, this.state);
    this.#unfinished = scope.child('unfinished', '', { heldFor: heldForRun(record.run) });
    this.#starter = new Starter(this.#unfinished, this.state, this.observer);
    if (provenance !== 'new') this.observer.invalidate();
  }

  get record(): RunRecord {
    return this.state.record;
  }

  get problems(): string[] {
    const own = [this.state.file.problem ?? [], this.#cleanUpProblem ?? []].flat();
    return [...own, ...runProblems(this.state, this.#scope.clock.now())];
  }

  get isStuck(): boolean {
    return this.record.phase.is === 'removing' && this.#cleanUpProblem !== undefined;
  }

  /** Stops the run, or moves its deadline earlier. It stays on view until it is retired. */
  stop(stop: Stop, eviction?: Ending['eviction']): void {
    this.#enter(
      afterStop(this.record.phase, { stop: this.state.dated(stop), ...(eviction && { eviction }) }),
    );
  }

  /** For a run that has finished. */
  async removeContainers(scope: Scope): Promise<void> {
    await scope.wait(this.observer.refresh(), NO_DEADLINE);
    await removeAllContainers(scope, this.state);
  }

  /** Stops the run with its full grace period, and then removes it. */
  retire(reason: string): void {
    this.#enter(afterRetirement(this.record.phase, this.state.stopFor(reason)));
  }

  /** Ends a new run before anything of it is made. */
  forgo(ending: Omit<Finished, 'is'>): void {
    this.#enter({ is: 'releasing', ...ending });
    // Stored at once, so that the run's number counts as given out.
    this.state.file.save().catch(() => undefined);
  }

  /** `heir` gives the run, if any, that now has this one's UID, and so its directories. */
  async live(heir: () => RunRecord | undefined): Promise<void> {
    const { state, observer } = this;
    for (;;) {
      if (isFinished(this.record.phase)) await this.#unfinished.close();
      else if (observer.isCurrent && !this.#hasWorkers) this.#startWorkers();
      this.#scope.throwIfAborted();
      const step = plan(this.record, this.#observed, this.#scope.clock.now());
      if (step.do === 'remove') return this.#remove(heir);
      if (step.do === 'wait') {
        if (this.record.phase.is === 'stopping') {
          state.waitFor([
            `the runtime to answer ${this.#starter.unsettled ?? 'a call of its start'}`,
          ]);
        }
        await state.nextChange(this.#scope, step.until - this.#scope.clock.now());
      } else {
        await this.#take(step);
      }
    }
  }

  get #observed(): Observed {
    const { view, stopped, waits, context } = this.state;
    return {
      view,
      stopped,
      isCurrent: this.observer.isCurrent,
      busy: this.#startStep !== undefined,
      podWait: waits.pod,
      waits: waits.containers,
      mayCollect: this.#starter.mayCollect,
      needsResize: this.#starter.resizer.isDue,
      longestBackoffMs: context.service.config.maxContainerRestartPeriodMs,
    };
  }

  async #take(step: Exclude<Step, { do: 'remove' | 'wait' }>): Promise<void> {
    const { state, observer } = this;
    switch (step.do) {
      case 'observe':
        return observer.relist(this.#unfinished, (error) =>
          state.waitFor([`the runtime (${messageOf(error)})`]),
        );
      case 'stop':
        this.stop(state.stopFor(step.reason));
        return;
      case 'retire':
        this.retire(step.reason);
        return;
      case 'stopSandboxes':
        await state.file.trySave(this.#unfinished, step.stop.graceSeconds);
        state.waitFor(['its containers to exit']);
        return state.context.timings.step('kill', () =>
          stopSandboxes(
            this.#unfinished,
            state,
            observer,
            step.ids,
            () => stopIn(this.record.phase) ?? step.stop,
          ),
        );
      case 'finish':
        this.#enter(step.phase);
        await this.#unfinished.close();
        return state.file.trySave(this.#scope);
      case 'release':
        return state.context.timings.step('terminated', () => this.#release(step.freesDisk));
      default:
        this.#begin(step);
    }
  }

  #enter(phase: Phase): void {
    if (this.record.phase.is === 'running') {
      this.#startStep?.end();
      this.observer.invalidate();
    }
    this.state.update({ phase });
  }

  #startWorkers(): void {
    const { state, observer } = this;
    const { resources } = state.context;
    const scope = this.#unfinished;
    this.#hasWorkers = true;
    scope.task('observer', '', (task) => observer.follow(task));
    scope.task('container-workers', '', (task) => runContainerWorkers(task, state, observer));
    scope.task('host-ports', '', (task) => checkHostPorts(task, state));
    if (!hasStarted(this.record)) scope.task('start-timer', '', (task) => this.#timeStart(task));
    resources.maintain(scope, state);
    if (!state.readySandbox) return;
    const onFailure = (error: unknown, delayMs: number): void => {
      // A runtime that is down is reported once, not once for each pod.
      if (isUnreachable(error) || delayMs > ADOPTION_BACKOFF.firstDelayMs) return;
      const message = `it runs on, but is not fully adopted: ${messageOf(error)}. Still trying`;
      state.context.service.log.warn({ pod: labelOf(state.pod) }, message);
    };
    scope.task('adoption', '', (task) =>
      retry(
        task,
        { ...ADOPTION_BACKOFF, onFailure },
        async (attempt) => state.readySandbox && resources.prepare(attempt, state),
      ),
    );
  }

  async #timeStart(scope: Scope): Promise<void> {
    await this.state.until(scope, () => hasStarted(this.record));
    this.state.context.timings.noteStart(scope.clock.now() - this.record.startTime);
  }

  /** Not a task, whose close has a deadline: a cancelled step may have to wait for a long call. */
  #begin(step: StartStep): void {
    const scope = (this.#startStep = this.#unfinished.child('step', step.do));
    const ended = this.state.context.timings
      .step(OPERATIONS[step.do] ?? 'sync', () => this.#starter.take(scope, step))
      .catch((error: unknown) => {
        if (!scope.aborted) scope.report(error);
        return scope.sleep(FAULT_PAUSE_MS).catch(() => undefined);
      })
      .finally(() => {
        forget();
        scope.end();
        this.#startStep = undefined;
        this.state.wake();
      });
    const forget: () => void = this.#unfinished.defer(() => ended, 'task');
  }

  async #release(freesDisk: boolean): Promise<void> {
    const { state } = this;
    // A cluster keeps finished pods by the thousand, and their data must not fill the disk.
    const kept = isScheduled(state.pod) || freesDisk ? 'logs' : 'data and logs';
    if (freesDisk) {
      await this.#cleanUp('the runtime to remove its containers', (attempt) =>
        this.removeContainers(attempt),
      );
    }
    await this.#cleanUp('its volumes and cgroup to be taken down', (attempt) =>
      state.context.resources.release(
        attempt,
        state.pod.metadata.uid,
        kept,
        () => isRetired(this.record.phase),
        state.pod,
      ),
    );
    const { phase } = this.record;
    if (phase.is === 'releasing') this.#enter({ ...phase, is: 'stopped' });
  }

  async #remove(heir: () => RunRecord | undefined): Promise<void> {
    const { state } = this;
    // A record that the disk leaves as it was would start the pod again once its sandboxes are gone.
    await this.#cleanUp('its record to be stored', () =>
      state.file.save().catch(() => state.file.erase()),
    );
    await this.#cleanUp('the runtime to remove its containers', async (attempt) => {
      const next = heir();
      if (next && spansRun(next, this.record.run)) return;
      if (!this.observer.hasJustListed) await this.observer.refresh();
      this.observer.invalidate();
      for (const { id } of state.view.sandboxes) await removeSandbox(attempt, state, id);
    });
    await this.#cleanUp('its volumes, cgroup and directories to be removed', (attempt) =>
      state.context.resources.release(
        attempt,
        state.pod.metadata.uid,
        'nothing',
        () => !!heir(),
        state.pod,
      ),
    );
    await this.#cleanUp('its record to be removed', () => state.file.erase());
  }

  async #cleanUp(what: string, step: (scope: Scope) => Promise<void>): Promise<void> {
    const { state } = this;
    let failures = 0;
    const onFailure = (error: unknown): void => {
      state.waitFor([`${what} (${messageOf(error)})`]);
      if (++failures < STUBBORN_FAILURES) return;
      const problem = `pod ${labelOf(this.record.pod)} has stopped, but waits for ${what}: ${messageOf(error)}. Still trying`;
      if (!this.#cleanUpProblem) state.context.service.log.warn(problem);
      this.#cleanUpProblem = problem;
    };
    state.waitFor([what]);
    await retry(this.#scope, { ...CLEAN_UP_BACKOFF, onFailure }, step);
    this.#cleanUpProblem = undefined;
  }
}
