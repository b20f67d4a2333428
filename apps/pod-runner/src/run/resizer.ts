import type { ContainerAmounts } from '@caulk/contracts';
import { hasStatus, status } from '@caulk/grpc';
import { allContainers, type Container, isScheduled, wholeValue } from '@caulk/pod-spec';
import { backoffMs, messageOf, type Scope } from '@caulk/scope';
import { containerResources, sandboxResources } from '../cri/resources.js';
import { shortened, warnAbout } from '../pod/events.js';
import { LIST_TIMEOUT_MS } from '../runtime/listing.js';
import { askWorkingSet } from '../runtime/usage.js';
import { membersOf } from './members.js';
import {
  amountsOf,
  ceilingOf,
  type Change,
  differences,
  inOrder,
  isResizing,
  needsRestart,
} from './resize-plan.js';
import type { RunState } from './state.js';

const BACKOFF = { firstDelayMs: 500, maxDelayMs: 10_000 };

type Update = Change & { id: string; container: Container };

/**
 * Puts what a pod has been allocated into force. A call may take effect without a word, or its
 * record be lost, so each container of a pod that has ever changed is told once in each life.
 */
export class Resizer {
  readonly #life: Scope;
  readonly #state: RunState;
  /** By the container's name, the ID of one that is known to have what the record says. */
  readonly #confirmed = new Map<string, string>();
  /** What the pod's cgroup was last set for. */
  #applied: string | undefined;
  #failures = 0;
  #cancelPause: (() => void) | undefined;
  #failedFor: string | undefined;

  constructor(life: Scope, state: RunState) {
    this.#life = life;
    this.#state = state;
  }

  get isDue(): boolean {
    const { record } = this.#state;
    const neverChanged = !isScheduled(record.pod) || record.pod.metadata.generation === 1;
    if (neverChanged && !isResizing(record)) return false;
    if (this.#cancelPause) return this.#failedFor !== this.#goal();
    return this.#applied !== this.#goal() || this.#lagging().length > 0;
  }

  /** The pod may have been resized while the container was being made from `made`. */
  noteStarted(made: Container, id: string): void {
    const member = membersOf(this.#state.record).find(({ slot }) => slot.current?.id === id);
    if (!member || member.slot.actuated) return;
    this.#confirmed.set(made.name, id);
    const lags = differences(amountsOf(made), amountsOf(member.container)).length > 0;
    if (lags && member.slot.current?.state === 'running')
      this.#state.updateSlot(made.name, { actuated: amountsOf(made) });
  }

  async resize(scope: Scope): Promise<void> {
    const state = this.#state;
    this.#cancelPause?.();
    this.#cancelPause = undefined;
    let failure: string | undefined;
    try {
      await this.#actuate(scope);
      this.#failures = 0;
    } catch (error) {
      scope.throwIfAborted();
      failure = shortened(messageOf(error));
      if (this.#failures++ === 0 && isResizing(state.record))
        warnAbout(state.context.service, state.pod, 'ResizeError', failure);
      this.#failedFor = this.#goal();
      this.#cancelPause = this.#life.after(backoffMs(BACKOFF, this.#failures), () => {
        this.#cancelPause = undefined;
        state.wake();
      });
    }
    state.resizeFailure = failure;
    state.touch();
  }

  #goal(): string {
    const { pod, widest } = this.#state;
    return JSON.stringify(
      [pod, widest].map((each) => allContainers(each).map(({ container }) => amountsOf(container))),
    );
  }

  #lagging(): Update[] {
    return membersOf(this.#state.record).flatMap(({ container, kind, slot }) => {
      const { name, current, actuated, kill } = slot;
      if (current?.state !== 'running' || kill || kind === 'ephemeral') return [];
      if (!actuated && this.#confirmed.get(name) === current.id) return [];
      const to = amountsOf(container);
      return { name, id: current.id, container, from: actuated ?? to, to };
    });
  }

  async #actuate(scope: Scope): Promise<void> {
    const state = this.#state;
    const { resources, runtime, node } = state.context;
    await state.file.trySave(scope);
    const lagging = this.#lagging();
    this.#applied = undefined;
    // It fails where a container has more than the record knows. That is mended next.
    if (lagging.length > 0)
      await resources.update(scope, state).catch(() => scope.throwIfAborted());
    const restarts = lagging.filter(({ container, from }) => needsRestart(container, from));
    for (const { name, id } of restarts) {
      const { current } = state.slot(name) ?? {};
      if (current?.id !== id) continue;
      state.updateSlot(name, {
        kill: { ...state.stopFor('Resized'), restart: true },
        backoffFrom: current.attempt,
      });
    }
    const updates = lagging.filter((each) => !restarts.includes(each));
    for (const update of updates) await this.#checkUsage(scope, update);
    for (const update of inOrder(updates)) await this.#send(scope, update);
    const goal = this.#goal();
    await resources.update(scope, state);
    const podSandboxId = state.readySandbox;
    if (podSandboxId) {
      await runtime
        .call(
          'updatePodSandboxResources',
          { podSandboxId, ...sandboxResources(node, state.pod) },
          { signal: scope.signal },
        )
        .catch((error: unknown) => {
          if (!hasStatus(error, status.UNIMPLEMENTED)) throw error;
        });
    }
    this.#applied = goal;
  }

  /** On cgroup v2 the kernel would take such a limit, and kill the container for it. */
  async #checkUsage({ signal }: Scope, { name, id, from, to }: Update): Promise<void> {
    if (ceilingOf(to, 'memory') >= ceilingOf(from, 'memory')) return;
    const limit = wholeValue(to.limits?.memory);
    const used = await askWorkingSet(this.#state.context.runtime, id, {
      signal,
      timeoutMs: LIST_TIMEOUT_MS,
    });
    if (used === undefined || used < limit) return;
    throw new Error(
      `cannot decrease memory limits: attempting to set container "${name}" memory limit (${limit}) below current usage`,
    );
  }

  async #send({ signal }: Scope, { name, id, container, to }: Update): Promise<void> {
    const state = this.#state;
    const { runtime, node } = state.context;
    const linux = {
      ...containerResources(node, state.pod, { ...container, resources: to }),
      hugepageLimits: [],
    };
    this.#confirmed.delete(name);
    await runtime.call(
      'updateContainerResources',
      { containerId: id, linux, annotations: {} },
      { signal },
    );
    this.#confirmed.set(name, id);
    this.#noteInForce(id, to);
  }

  #noteInForce(id: string, amounts: ContainerAmounts): void {
    const member = membersOf(this.#state.record).find(
      ({ slot: { current } }) => current?.id === id && current.state === 'running',
    );
    if (!member) return;
    const lags = differences(amounts, amountsOf(member.container)).length > 0;
    this.#state.updateSlot(member.slot.name, { actuated: lags ? amounts : undefined });
  }
}
