import type { CommandOutcome, CommandRelayOptions } from '@caulk/kube-streams';
import { messageOf, Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { RunningContainer } from '../pods/containers.js';
import type { StreamEnd } from '../streams/registry.js';
import { Lanes } from './lanes.js';
import { actionsOf, type Wanted } from './match.js';
import { Tasks } from './tasks.js';
import { TrackedExec, type Work } from './tracked-exec.js';

const SHUTDOWN_TIMEOUT_MS = 4_000;

/** Ends the processes of execs whose streams have ended. */
export class Reaper {
  readonly #service: Service;
  readonly #tasks: Tasks;
  readonly #lanes = new Lanes();

  constructor(service: Service) {
    this.#service = service;
    this.#tasks = new Tasks(service.scope, service.config.containerRuntimeEndpoint);
  }

  /** Runs `relay`, and reaps its process if that is left running. */
  async watch(
    scope: Scope,
    { container, containerId, view }: RunningContainer,
    wanted: Omit<Wanted, 'actions'>,
    relay: (aroundStart: CommandRelayOptions['aroundStart']) => Promise<CommandOutcome>,
  ): Promise<StreamEnd> {
    const { lane, leave } = this.#lanes.join(containerId);
    const exec = new TrackedExec((work) => this.#despiteShutdown(scope, work), lane, containerId, {
      ...wanted,
      actions: actionsOf(container),
    });
    try {
      const outcome = await relay((waiting, start) => exec.start(waiting, this.#tasks, start));
      if (outcome.abandoned !== 'left') return outcome;
      const abandoned = await exec.reap().catch((error: unknown) => {
        const pod = `${view.pod.metadata.namespace}/${view.pod.metadata.name}`;
        this.#service.log.warn({ pod }, `an abandoned exec was not reaped: ${messageOf(error)}`);
        return 'unsure' as const;
      });
      return { ...outcome, abandoned };
    } finally {
      await exec.release();
      leave();
    }
  }

  /** While the service stops, its scopes do no more work, so `work` gets another that the stop waits for. */
  async #despiteShutdown<T>(scope: Scope, work: Work<T>): Promise<T> {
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
