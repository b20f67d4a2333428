import { messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import { checkMachineCanHonour } from '../admission/machine.js';
import { startFailure } from '../pod/redaction.js';
import { WaitingError } from '../pod/waiting.js';
import { restartCountFromLogs } from '../resources/logs/index.js';
import { removeContainer } from './garbage.js';
import type { Observer } from './observer.js';
import { garbageOf, type Member, type SandboxView } from './plan.js';
import type { RunState } from './state.js';

/**
 * Makes sandboxes and containers. The scope that each method takes cancels it, except in a call
 * that makes something: a cancelled one might still take effect, so it is left to settle.
 */
export class Starter {
  readonly #life: Scope;
  readonly #state: RunState;
  readonly #observer: Observer;
  /** The call that a stop would have to wait for. */
  unsettled: string | undefined;

  constructor(life: Scope, state: RunState, observer: Observer) {
    this.#life = life;
    this.#state = state;
    this.#observer = observer;
  }

  async createSandbox(scope: Scope, attempt: number): Promise<void> {
    const state = this.#state;
    const { runtime, resources, watch, facts, node, objects, service, awaitTwin } = state.context;
    const { pod } = state.record;
    if (!state.isStored) {
      await scope.wait(state.save(), NO_DEADLINE).catch((error: unknown) => {
        throw new WaitingError('StateNotStored', messageOf(error));
      });
    }
    checkMachineCanHonour(node, pod);
    this.#requireSupport();
    await awaitTwin(scope, pod);
    if (!pod.spec.hostNetwork) await watch.requireNetwork(scope);
    await resources.prepare(scope, state);
    const config = await resources.sandboxConfig(scope, state, attempt);
    const runtimeHandler = await objects.runtimeHandler(scope, pod);
    // As under the kubelet: it may have to pull an image, and wait for the network's plugins.
    const timeoutMs = 2 * service.config.runtimeRequestTimeoutMs;
    await this.#settle(scope, 'RunPodSandbox', (signal) =>
      runtime.call('runPodSandbox', { config, runtimeHandler }, { signal, timeoutMs }),
    ).catch((error: unknown) => {
      facts.forget();
      throw error;
    });
  }

  async startContainer(scope: Scope, member: Member, sandbox: SandboxView): Promise<void> {
    const state = this.#state;
    const { runtime } = state.context;
    const { container } = member;
    const { name } = container;
    const id = await this.#createContainer(scope, member, sandbox);
    if (container.lifecycle?.postStart) {
      state.update({ postStartDue: id });
      await state.trySave(scope);
    }
    state.starting = id;
    try {
      await this.#settle(scope, 'StartContainer', (signal) =>
        runtime.call('startContainer', { containerId: id }, { signal }),
      ).catch(async (error: unknown) => {
        // Only the answer may have been lost, and then the hook is still due.
        await this.#observer.insist(scope);
        if (!this.#isRunning(name, id))
          throw new WaitingError('RunContainerError', startFailure(container, messageOf(error)));
      });
      await this.#observer.insist(scope);
    } finally {
      state.starting = undefined;
    }
  }

  async #createContainer(
    scope: Scope,
    { container, slot }: Member,
    sandbox: SandboxView,
  ): Promise<string> {
    const state = this.#state;
    const { runtime, resources, images, service } = state.context;
    const { pod } = state.record;
    this.#requireSupport();
    // One that was never started still holds its name in the runtime.
    for (const dead of garbageOf(state.view).containers) {
      const inTheWay = dead.name === slot.name && dead.state === 'unstarted';
      if (inTheWay) await removeContainer(scope, state, dead);
    }
    const sandboxConfig = await resources.sandboxConfig(scope, state, sandbox.attempt);
    const image = await images.ensure(this.#life, scope, {
      pod,
      container,
      sandboxConfig,
      lastRef: slot.current?.imageRef,
    });

    const restartCount = slot.current
      ? slot.current.attempt + 1
      : await restartCountFromLogs(service, pod, slot.name);
    const { ips: podIPs, runtimeHandler } = sandbox;
    const request = { container, restartCount, podIPs, runtimeHandler, image };
    const config = await resources.containerConfig(scope, state, request);
    const { containerId } = await this.#settle(scope, 'CreateContainer', (signal) =>
      runtime.call(
        'createContainer',
        { podSandboxId: sandbox.id, config, sandboxConfig },
        { signal },
      ),
    );
    return containerId;
  }

  #isRunning(name: string, id: string): boolean {
    const current = this.#state.slot(name)?.current;
    return current?.id === id && current.state === 'running';
  }

  #requireSupport(): void {
    const { unsupported = [] } = this.#state.record;
    if (unsupported.length > 0)
      throw new WaitingError('Unsupported', unsupported.join('; '), Infinity);
  }

  async #settle<T>(
    scope: Scope,
    name: string,
    call: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    scope.throwIfAborted();
    this.unsettled = name;
    try {
      return await call(this.#life.signal);
    } finally {
      this.unsettled = undefined;
    }
  }
}
