import { messageOf, type Scope } from '@caulk/scope';
import { runtimeHandlerFor } from '../sources/cluster-objects.js';
import { startFailure } from '../pod/redaction.js';
import { WaitingError } from '../pod/waiting.js';
import { allocateDevices, prepareDevices } from './devices.js';
import { removeContainer } from './garbage.js';
import { garbageOf, type Member, type SandboxView } from './plan.js';
import type { Observer } from './observer.js';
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
    const { runtime, host, watch, service, awaitTwin } = state.context;
    const { pod, run } = state.record;
    if (!state.isStored) {
      await scope.wait(state.save(), Infinity).catch((error: unknown) => {
        throw new WaitingError('StateNotStored', messageOf(error));
      });
    }
    await host.admitPod(scope, pod);
    this.#requireSupport();
    await awaitTwin(scope, pod);
    if (!pod.spec.hostNetwork) await watch.requireNetwork(scope);
    await allocateDevices(
      scope,
      state,
      state.record.slots.map(({ name }) => name),
    );
    await host.preparePod(scope, { pod, run });
    const config = await host.sandboxConfig({ pod, run }, attempt);
    const runtimeHandler = await runtimeHandlerFor(service, scope, pod);
    // As under the kubelet: it may have to pull an image, and wait for the network's plugins.
    const timeoutMs = 2 * service.config.runtimeRequestTimeoutMs;
    await this.#settle(scope, 'RunPodSandbox', (signal) =>
      runtime.call('runPodSandbox', { config, runtimeHandler }, { signal, timeoutMs }),
    ).catch((error: unknown) => {
      host.forgetRuntime();
      throw error;
    });
  }

  async startContainer(scope: Scope, member: Member, sandbox: SandboxView): Promise<void> {
    const state = this.#state;
    const { runtime, host } = state.context;
    const { container } = member;
    const { name } = container;
    const { id, restartCount } = await this.#createContainer(scope, member, sandbox);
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
      // The container runs, so a link that cannot be made is no failure of its start.
      await host
        .containerStarted(state.record.pod, { id, name, restartCount })
        .catch((error: unknown) => scope.report(error));
      await this.#observer.insist(scope);
    } finally {
      state.starting = undefined;
    }
  }

  async #createContainer(
    scope: Scope,
    { container, slot }: Member,
    sandbox: SandboxView,
  ): Promise<{ id: string; restartCount: number }> {
    const state = this.#state;
    const { runtime, host, images } = state.context;
    const { pod, run } = state.record;
    this.#requireSupport();
    // One that was never started still holds its name in the runtime.
    for (const dead of garbageOf(state.view).containers) {
      const inTheWay = dead.name === slot.name && dead.state === 'unstarted';
      if (inTheWay) await removeContainer(scope, state, dead);
    }
    const sandboxConfig = await host.sandboxConfig({ pod, run }, sandbox.attempt);
    const image = await images.ensure(this.#life, scope, {
      pod,
      container,
      sandboxConfig,
      lastRef: slot.current?.imageRef,
    });
    const devices = await prepareDevices(scope, state, slot.name);
    const restartCount = slot.current
      ? slot.current.attempt + 1
      : await host.nextRestartCount(pod, slot.name);
    const { ips: podIPs, runtimeHandler } = sandbox;
    const request = { container, restartCount, podIPs, runtimeHandler, image, devices };
    const config = await host.containerConfig(scope, { pod, run }, request);
    const { containerId } = await this.#settle(scope, 'CreateContainer', (signal) =>
      runtime.call(
        'createContainer',
        { podSandboxId: sandbox.id, config, sandboxConfig },
        { signal },
      ),
    );
    return { id: containerId, restartCount };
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
