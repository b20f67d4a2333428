import { unlessGone } from '@caulk/cri';
import type { RemoteCommand } from '@caulk/kube-streams';
import { type Scope, Wakeup } from '@caulk/scope';
import type { Lane } from './lanes.js';
import { judge, type Verdict, type Wanted } from './match.js';
import { isAlive, readProcess, signalProcess, TICK_MS } from './processes.js';
import { type ContainerProcess, type ExecProcess, isExec, type Tasks } from './tasks.js';

/** Well within the minute that the runtime's URL lasts. */
const TURN_TIMEOUT_MS = 30_000;
/** The longest that an exec is looked for, and so how far apart two lookalikes can start. */
const START_WINDOW_MS = 10_000;
/** How long a new process that fits nothing may keep the container's other execs waiting. */
const UNKNOWN_PATIENCE_MS = 1_000;
const FIRST_LOOK_MS = 25;
const LAST_LOOK_MS = 200;
const HANG_UP_GRACE_MS = 1_000;
const KILL_ROUNDS = 3;

export type Fate = 'ended' | 'reaped' | 'left' | 'unsure';

export type Work<T> = (scope: Scope, tasks: Tasks) => Promise<T>;
/** Runs work to its end, and starts it anew if a shutdown cuts it short. */
type Finish = <T>(work: Work<T>) => Promise<T>;

/** Finds one exec's process as it starts, so that it can be ended later. In doubt it finds none. */
export class TrackedExec {
  readonly #finish: Finish;
  readonly #lane: Lane;
  readonly #containerId: string;
  readonly #wanted: Wanted;
  #before = new Set<string | undefined>();
  #leader: ExecProcess | undefined;
  #identified: Promise<void> = Promise.resolve();
  #failure: Error | undefined;

  constructor(finish: Finish, lane: Lane, containerId: string, wanted: Wanted) {
    this.#finish = finish;
    this.#lane = lane;
    this.#containerId = containerId;
    this.#wanted = wanted;
  }

  async start(
    waiting: Scope,
    tasks: Tasks,
    start: () => Promise<RemoteCommand>,
  ): Promise<RemoteCommand> {
    let endTurn = (): void => undefined;
    try {
      endTurn = await this.#lane.take(waiting, TURN_TIMEOUT_MS);
      const processes = await tasks.list(waiting, this.#containerId);
      this.#before = new Set(processes.map(({ execId }) => execId));
    } catch (error) {
      // The exec itself may still work: in a long queue, or on a runtime other than containerd.
      this.#failure = error as Error;
    }
    if (waiting.aborted || this.#failure) endTurn();
    waiting.throwIfAborted();
    const started = start();
    if (this.#failure) return started;
    // The turn lasts until the claim is made, or the other execs would take this one for a twin.
    this.#identified = this.#finish((scope, own) => this.#identify(scope, own, started))
      .catch((error: unknown) => {
        this.#failure = error as Error;
      })
      .finally(endTurn);
    return started;
  }

  /** Sends SIGHUP to the exec's session, and SIGKILL to what outlasts that. */
  async reap(): Promise<Fate> {
    await this.#identified;
    if (this.#failure) throw this.#failure;
    const leader = this.#leader;
    return leader ? this.#finish((scope, tasks) => this.#end(scope, tasks, leader)) : 'unsure';
  }

  async release(): Promise<void> {
    await this.#identified;
    if (this.#leader) this.#lane.claimed.delete(this.#leader.execId);
  }

  async #end(scope: Scope, tasks: Tasks, leader: ExecProcess): Promise<Fate> {
    const list = async (): Promise<ContainerProcess[]> =>
      (await unlessGone(tasks.list(scope, this.#containerId))) ?? [];
    const processes = await list();
    let members = sessionOf(leader, processes);
    if (members.length === 0) return 'ended';
    if (await this.#hasTwin(scope, tasks, leader, processes)) return 'unsure';
    for (let round = 0; round <= KILL_ROUNDS && members.length > 0; round++) {
      const signal = round === 0 ? 'SIGHUP' : 'SIGKILL';
      for (const member of members) if (member.pid !== leader.pid) signalProcess(member, signal);
      if (isAlive(leader)) await tasks.signal(scope, this.#containerId, leader.execId, signal);
      const deadline = performance.now() + HANG_UP_GRACE_MS;
      while (members.some(isAlive) && performance.now() < deadline)
        await scope.sleep(FIRST_LOOK_MS);
      members = sessionOf(leader, await list());
    }
    return members.length === 0 ? 'reaped' : 'left';
  }

  async #identify(scope: Scope, tasks: Tasks, started: Promise<RemoteCommand>): Promise<void> {
    const state = { ended: false, deadline: performance.now() + START_WINDOW_MS };
    const giveUpSoon = (): void => {
      state.deadline = Math.min(state.deadline, performance.now() + UNKNOWN_PATIENCE_MS);
    };
    const ended = new Wakeup();
    // A dial that failed may still have started the command.
    void started.then(async ({ result }) => {
      state.ended = (await result) !== undefined;
      ended.notify();
    }, giveUpSoon);
    for (let delayMs = FIRST_LOOK_MS; performance.now() < state.deadline; delayMs *= 1.5) {
      await ended.wait(scope, Math.min(delayMs, LAST_LOOK_MS));
      if (state.ended) return;
      const found = await this.#look(scope, tasks);
      if (found === 'decided') return;
      if (found === 'unknown') giveUpSoon();
    }
  }

  async #look(scope: Scope, tasks: Tasks): Promise<'decided' | 'unknown' | 'nothing'> {
    const judged = await this.#judgeNew(scope, tasks, await tasks.list(scope, this.#containerId));
    const fitting = judged.filter(([, verdict]) => verdict === 'ours' || verdict === 'ambiguous');
    const [[exec, verdict] = []] = fitting;
    if (!exec) return judged.some(([, each]) => each === 'unknown') ? 'unknown' : 'nothing';
    if (fitting.length === 1 && verdict === 'ours' && exec.session === exec.pid) {
      this.#leader = exec;
      this.#lane.claimed.add(exec.execId);
    }
    return 'decided';
  }

  /** Whether another process that started at about the same time could be the exec instead. */
  async #hasTwin(
    scope: Scope,
    tasks: Tasks,
    leader: ExecProcess,
    processes: ContainerProcess[],
  ): Promise<boolean> {
    // One of those listed may be another stream's, which has yet to claim it.
    await scope.wait(this.#lane.current, Infinity);
    const near = processes.filter(
      ({ startTicks }) => Math.abs(startTicks - leader.startTicks) * TICK_MS <= START_WINDOW_MS,
    );
    const { actions, stdin, tty } = this.#wanted;
    const leaderMayBeAction = actions.length > 0 && !stdin && !tty;
    return (await this.#judgeNew(scope, tasks, near)).some(
      ([exec, verdict]) =>
        isAlive(exec) && verdict !== 'other' && (verdict !== 'unknown' || leaderMayBeAction),
    );
  }

  async #judgeNew(
    scope: Scope,
    tasks: Tasks,
    processes: ContainerProcess[],
  ): Promise<[ExecProcess, Verdict][]> {
    const unclaimed = processes
      .filter(isExec)
      .filter(({ execId }) => !this.#before.has(execId) && !this.#lane.claimed.has(execId));
    return Promise.all(
      unclaimed.map(async (exec): Promise<[ExecProcess, Verdict]> => {
        const sighting = await tasks.sight(scope, this.#containerId, exec);
        return [exec, sighting ? judge(this.#wanted, sighting) : 'other'];
      }),
    );
  }
}

/** An exec's children stay in the session that is numbered after it, unless they choose to leave. */
function sessionOf(leader: ExecProcess, processes: ContainerProcess[]): ContainerProcess[] {
  const holder = readProcess(leader.pid);
  // The kernel reuses a session's number only once the session is empty.
  if (holder && holder.startTicks !== leader.startTicks) return [];
  return processes.filter(
    ({ session, startTicks }) => session === leader.pid && startTicks >= leader.startTicks,
  );
}
