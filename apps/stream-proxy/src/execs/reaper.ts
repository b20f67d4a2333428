import type { CommandOutcome, CommandRelayOptions, RemoteCommand } from '@caulk/kube-streams';
import type { TaskExecStarted } from '@caulk/proto/containerd-events';
import { messageOf, Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { RunningContainer } from '../pods/containers.js';
import type { StreamEnd } from '../streams/registry.js';
import { ContainerExecs, Exec, START_WINDOW_MS } from './container-execs.js';
import type { ExecEvents } from './exec-events.js';
import { type Fate, hangUp, kill } from './hang-up.js';
import { searchLate } from './late-search.js';
import { actionsOf, type Wanted } from './match.js';
import { isInContainer, readProcess } from './processes.js';
import { Tasks } from './tasks.js';

const SHUTDOWN_TIMEOUT_MS = 4_000;
const MATCH_PERIOD_MS = 250;
/** A dial that failed may still have started the command, though seldom. */
const AFTER_FAILED_DIAL_MS = 2_000;

/** Ends the processes of execs whose streams have ended. */
export class Reaper {
  readonly #service: Service;
  readonly #tasks: Tasks;
  readonly #events: ExecEvents;
  /** A container is here for as long as it has an exec. */
  readonly #containers = new Map<string, ContainerExecs>();

  constructor(service: Service, events: ExecEvents, tasks: Tasks) {
    this.#service = service;
    this.#tasks = tasks;
    this.#events = events;
    service.scope.on(events, 'started', (start: TaskExecStarted) => this.#onStart(start));
  }

  /** Runs `relay`, and signals its process if that is left running. */
  async watch(
    scope: Scope,
    { container, containerId, view }: RunningContainer,
    wanted: Omit<Wanted, 'actions'>,
    relay: (aroundStart: CommandRelayOptions['aroundStart']) => Promise<CommandOutcome>,
  ): Promise<StreamEnd> {
    const siblings = this.#containers.get(containerId) ?? new ContainerExecs();
    this.#containers.set(containerId, siblings);
    const exec = new Exec({ ...wanted, actions: actionsOf(container) });
    siblings.enter(exec);
    try {
      const outcome = await relay((waiting, start) =>
        this.#start(scope, waiting, siblings, exec, start),
      );
      // Its client has not gone, and a restart of the agent must not end a job.
      const spared = outcome.reason === 'shutdown' && !this.#service.config.reapAbandonedExecs;
      if (outcome.abandoned !== 'left' || spared) return outcome;
      const abandoned = await this.#reap(scope, containerId, siblings, exec).catch(
        (error: unknown) => {
          const pod = `${view.pod.metadata.namespace}/${view.pod.metadata.name}`;
          this.#service.log.warn(
            { pod },
            `an abandoned exec was not signalled: ${messageOf(error)}`,
          );
          return 'unsure' as const;
        },
      );
      return { ...outcome, abandoned };
    } finally {
      exec.settle();
      siblings.leave(exec);
      if (siblings.isEmpty) this.#containers.delete(containerId);
    }
  }

  async #start(
    stream: Scope,
    waiting: Scope,
    siblings: ContainerExecs,
    exec: Exec,
    start: () => Promise<RemoteCommand>,
  ): Promise<RemoteCommand> {
    await siblings.awaitTurn(waiting, exec);
    // The exec itself may work all the same, and is then not found.
    await Promise.all([this.#events.subscribe(waiting), this.#tasks.dial(waiting)]).catch(() =>
      waiting.throwIfAborted(),
    );
    exec.startedAt = performance.now();
    const started = start();
    const search = stream.child('exec-search');
    search.onAbort(() => exec.settle());
    void exec.settled.then(() => search.end());
    search.after(START_WINDOW_MS, () => search.end());
    search.every(MATCH_PERIOD_MS, () => (this.#events.failure ? search.end() : siblings.match()));
    started
      .then(
        async ({ result }) => (await result) && search.end(),
        () => search.after(AFTER_FAILED_DIAL_MS, () => search.end()),
      )
      .catch((error: unknown) => stream.report(error));
    return started;
  }

  #onStart({ containerId, execId, pid }: TaskExecStarted): void {
    const siblings = this.#containers.get(containerId);
    const seenAt = performance.now();
    const leader = siblings?.isExpecting && isInContainer(pid, containerId) && readProcess(pid);
    if (!leader) return;
    this.#service.scope.task('exec-sighting', '', async (task) => {
      // Without a sighting, its exec counts as unsure.
      const sighting = await this.#tasks
        .sight(task, containerId, execId, leader)
        .catch(() => undefined);
      if (sighting) siblings.add({ process: leader, sighting, seenAt });
    });
  }

  async #reap(
    scope: Scope,
    containerId: string,
    siblings: ContainerExecs,
    exec: Exec,
  ): Promise<Fate> {
    await exec.settled;
    if (!exec.leader && !scope.aborted) {
      const failure = this.#events.failure ?? (await this.#whyUnseen(scope, containerId));
      if (failure) throw new Error(failure);
      return 'unsure';
    }
    if (exec.leader && (await siblings.hasTwin(exec))) return 'unsure';
    const end = this.#service.config.reapAbandonedExecs ? kill : hangUp;
    return this.#despiteShutdown(scope, async (own, tasks) => {
      const leader = exec.leader?.process ?? (await searchLate(own, tasks, containerId, exec));
      return leader ? end(own, { leader, list: () => tasks.list(own, containerId) }) : 'unsure';
    });
  }

  async #whyUnseen(scope: Scope, containerId: string): Promise<string | undefined> {
    if ((await this.#tasks.list(scope, containerId)).length > 0) return undefined;
    return "no process of its container is visible: if that still runs, share the host's PID namespace";
  }

  /** While the service stops, its scopes do no more work, so `work` gets another that the stop waits for. */
  async #despiteShutdown<T>(
    scope: Scope,
    work: (scope: Scope, tasks: Tasks) => Promise<T>,
  ): Promise<T> {
    try {
      if (!scope.aborted) return await work(scope, this.#tasks);
    } catch (error) {
      if (!scope.aborted) throw error;
    }
    await using last = Scope.root('last-reap');
    last.after(SHUTDOWN_TIMEOUT_MS, () => last.end());
    return await work(last, new Tasks(last, this.#service.config.containerRuntimeEndpoint));
  }
}
