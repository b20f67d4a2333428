import { heldForRun } from '@caulk/contracts';
import { isScheduled } from '@caulk/pod-spec';
import { messageOf, retry, type Scope } from '@caulk/scope';
import { labelOf } from '../pod/identity.js';
import { tendContainers } from './container-workers.js';
import type { RunContext } from './context.js';
import { drive } from './drive.js';
import { removeSandbox } from './garbage.js';
import { checkHostPorts } from './host-ports.js';
import { Observer } from './observer.js';
import { outcomeOf, unstoppedSandboxes } from './plan.js';
import { runProblems } from './problems.js';
import {
  earlierStop,
  graceSecondsOf,
  isSuspended,
  type RunRecord,
  spansRun,
  type Stop,
  STOP_REASON,
  stopFrom,
} from './record.js';
import { Starter } from './starter.js';
import { RunState } from './state.js';
import { stopSandboxes } from './stopping.js';

const CLEAN_UP_DELAYS = { firstDelayMs: 50, maxDelayMs: 5_000 };
const STOP_AGAIN_MS = 100;
/** A clean-up that has failed this often in a row is a problem. */
const STUBBORN_FAILURES = 5;

/** `new` has nothing in the runtime yet, and `found` is in the runtime but has no record on disk. */
export type Provenance = 'new' | 'stored' | 'found';

/** One life of a pod: it runs, it stops, and once it is no longer wanted it is removed. */
export class Run {
  readonly state: RunState;
  readonly observer: Observer;
  readonly #scope: Scope;
  readonly #provenance: Provenance;
  #cleanUpProblem: string | undefined;

  constructor(scope: Scope, context: RunContext, record: RunRecord, provenance: Provenance) {
    this.#scope = scope;
    this.#provenance = provenance;
    this.state = new RunState(scope, context, record, provenance === 'stored');
    this.observer = new Observer(scope, this.state);
  }

  get record(): RunRecord {
    return this.state.record;
  }

  get problems(): string[] {
    const own = [this.state.saveProblem, this.#cleanUpProblem].filter((each) => each !== undefined);
    return [...own, ...runProblems(this.state, this.#scope.clock.now())];
  }

  /** Stops the run, or moves its deadline earlier. It stays on view until it is retired. */
  stop(stop: Stop): void {
    if (this.record.outcome) return;
    this.state.update({ stop: earlierStop(this.record.stop, stop) });
  }

  /** Stops the run with its full grace period, and then removes it. */
  retire(reason: string): void {
    this.stop(this.#stopFor(reason));
    this.state.update({ retired: true });
  }

  /** Ends a new run before anything of it is made. */
  forgo(stop: Stop, ending: Pick<RunRecord, 'outcome' | 'rejection'>): void {
    this.state.update({ stop, ...ending });
    // Stored at once, so that the run's number counts as given out.
    this.state.save().catch(() => undefined);
  }

  /** `heir` gives the run, if any, that now has this one's UID, and so its directories. */
  async live(heir: () => RunRecord | undefined): Promise<void> {
    const scope = this.#scope;
    const { state } = this;
    const { resources } = state.context;
    const { pod } = this.record;
    if (!this.record.outcome) await this.#runAndStop();
    if (!this.record.retired && !isSuspended(this.record)) {
      await this.#cleanUp('its volumes and cgroup to be taken down', async (attempt) => {
        if (!this.record.retired)
          await resources.release(
            attempt,
            pod.metadata.uid,
            isScheduled(pod) ? 'logs' : 'data and logs',
          );
      });
      state.released = true;
      state.touch();
    }
    await state.until(scope, () => this.record.retired);
    await this.#cleanUp('the runtime to remove its containers', async (attempt) => {
      const next = heir();
      if (next && spansRun(next, this.record.run)) return;
      await this.observer.refresh();
      for (const { id } of state.view.sandboxes) await removeSandbox(attempt, state, id);
    });
    await this.#cleanUp('its volumes, cgroup and directories to be removed', async (attempt) => {
      await resources.release(attempt, pod.metadata.uid, 'nothing', () => !!heir());
    });
    await this.#cleanUp('its record to be removed', () => state.erase());
  }

  #stopFor(reason: string): Stop {
    return stopFrom(this.#scope.clock.now(), reason, graceSecondsOf(this.record.pod));
  }

  async #runAndStop(): Promise<void> {
    const { state, observer } = this;
    await using scope = this.#scope.child('unfinished', '', {
      heldFor: heldForRun(this.record.run),
    });
    if (this.#provenance !== 'new') {
      await observer.insist(scope, (error) => state.waitFor([`the runtime (${messageOf(error)})`]));
    }
    scope.task('observer', '', (task) => observer.follow(task));
    scope.task('tending', '', (task) => tendContainers(task, state, observer));
    scope.task('host-ports', '', (task) => checkHostPorts(task, state));
    const scheduled = isScheduled(this.record.pod);
    state.context.resources.maintain(scope, state);
    if (state.readySandbox)
      scope.task('adoption', '', (task) =>
        retry(task, CLEAN_UP_DELAYS, (attempt) => state.context.resources.prepare(attempt, state)),
      );
    if (scheduled || this.record.pod.spec.activeDeadlineSeconds !== undefined) {
      scope.task('active-deadline', '', (task) => this.#enforceActiveDeadline(task));
    }

    const starter = new Starter(scope, state, observer);
    const startUp = scope.child('start-up');
    const progress = { settled: false };
    const driven = this.#drive(startUp, starter).finally(() => {
      progress.settled = true;
      state.touch();
    });
    scope.defer(() => driven, 'task');
    await state.until(scope, () => this.record.stop);
    startUp.end();
    state.context.onRunChange();
    await state.trySave(scope);

    for (let round = 0; ; round++) {
      const { settled } = progress;
      await this.#stopWhatRuns(scope);
      await observer.insist(scope, (error) => state.waitFor([`the runtime (${messageOf(error)})`]));
      // Only a look that began after the last call had settled shows all that the run has made.
      if (unstoppedSandboxes(state.view, state.stopped).length > 0) {
        if (round > 0) await scope.sleep(STOP_AGAIN_MS);
      } else if (settled) {
        break;
      } else {
        state.waitFor([`the runtime to answer ${starter.unsettled ?? 'a call of its start'}`]);
        await state.until(scope, () => progress.settled);
      }
    }
    await this.#finish(scope);
  }

  async #drive(scope: Scope, starter: Starter): Promise<void> {
    if (this.record.stop) return;
    const onFailure = (error: unknown): void => scope.report(error);
    try {
      await retry(scope, { firstDelayMs: 1_000, maxDelayMs: 5_000, onFailure }, (attempt) =>
        drive(attempt, this.state, this.observer, starter),
      );
      this.stop(this.#stopFor(STOP_REASON.completed));
    } catch {
      // Only the end of the scope ends the retries, and that is how a stop cancels a start.
    }
  }

  #stopWhatRuns(scope: Scope): Promise<void> {
    const { state } = this;
    const ids = unstoppedSandboxes(state.view, state.stopped);
    const first = this.record.stop ?? this.#stopFor(STOP_REASON.removed);
    state.waitFor(['its containers to exit']);
    return stopSandboxes(scope, state, ids, () => this.record.stop ?? first);
  }

  async #finish(scope: Scope): Promise<void> {
    const { state } = this;
    const reason = this.record.stop?.reason;
    const cutShort = reason === STOP_REASON.drained || reason === STOP_REASON.deadlineExceeded;
    await scope.close();
    state.update({
      outcome: cutShort || this.record.rejection ? 'Failed' : outcomeOf(this.record),
    });
    state.context.onRunChange();
    await state.trySave(this.#scope);
  }

  /** A scheduled pod's deadline can be set, or moved earlier, while it runs. */
  async #enforceActiveDeadline(scope: Scope): Promise<never> {
    for (;;) {
      const { pod, startTime } = this.record;
      const seconds = pod.spec.activeDeadlineSeconds;
      const expire = (): void => this.stop(this.#stopFor(STOP_REASON.deadlineExceeded));
      const cancel =
        seconds === undefined
          ? undefined
          : scope.after(startTime + seconds * 1000 - this.#scope.clock.now(), expire);
      await this.state.until(scope, () => this.record.pod.spec.activeDeadlineSeconds !== seconds);
      cancel?.();
    }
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
    await retry(this.#scope, { ...CLEAN_UP_DELAYS, onFailure }, step);
    this.#cleanUpProblem = undefined;
  }
}
