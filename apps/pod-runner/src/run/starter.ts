import { containerUnhealthy } from '@caulk/contracts';
import { runHook } from '@caulk/pod-actions';
import type { Container } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { runtimeHandlerFor } from '../scheduled/runtime-class.js';
import { startFailure } from '../supplies/discretion.js';
import { WaitingError } from '../waiting.js';
import { announce, shortened } from './announce.js';
import { RunDevices } from './devices.js';
import { removeContainer } from './garbage.js';
import { garbageOf, type Member, type SandboxView } from './next-step.js';
import type { Observer } from './observer.js';
import { actionTargetOf } from './probes.js';
import { graceSecondsOf, stopFrom } from './record.js';
import type { RunState } from './state.js';

/**
 * Makes sandboxes and containers. The scope that each method takes cancels it, except in a call
 * that makes something: a cancelled one might still take effect, so it is left to settle.
 */
export class Starter {
  readonly #life: Scope;
  readonly #state: RunState;
  readonly #observer: Observer;
  readonly #devices: RunDevices;
  /** The call that a stop would have to wait for. */
  unsettled: string | undefined;

  constructor(life: Scope, state: RunState, observer: Observer) {
    this.#life = life;
    this.#state = state;
    this.#observer = observer;
    this.#devices = new RunDevices(state);
  }

  async createSandbox(scope: Scope, attempt: number): Promise<void> {
    const state = this.#state;
    const { runtime, host, watch } = state.context;
    const { pod, run } = state.record;
    if (!state.isStored) {
      await scope.wait(state.save(), Infinity).catch((error: unknown) => {
        throw new WaitingError('StateNotStored', messageOf(error));
      });
    }
    this.#requireSupport();
    if (!pod.spec.hostNetwork) await watch.requireNetwork(scope);
    await this.#devices.allocate(scope);
    await host.preparePod(scope, { pod, run });
    const config = await host.sandboxConfig({ pod, run }, attempt);
    const runtimeHandler = await runtimeHandlerFor(state.context.service, scope, pod);
    await this.#settle(scope, 'RunPodSandbox', (signal) =>
      runtime.call('runPodSandbox', { config, runtimeHandler }, { signal }),
    );
  }

  async startContainer(scope: Scope, member: Member, sandbox: SandboxView): Promise<void> {
    const state = this.#state;
    const { runtime, host } = state.context;
    const { container } = member;
    const { name } = container;
    const { id, restartCount } = await this.#createContainer(scope, member, sandbox);
    state.starting = { name, id, hasHook: container.lifecycle?.postStart !== undefined };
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
      await this.#runPostStart(scope, container, id);
    } finally {
      state.starting = undefined;
      state.touch();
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
    const image = await images.ensure(this.#life, scope, { pod, container, sandboxConfig });
    const devices = await this.#devices.prepare(scope, slot.name);
    const restartCount = slot.current
      ? slot.current.attempt + 1
      : await host.nextRestartCount(pod, slot.name);
    const request = { container, restartCount, podIPs: sandbox.ips, image, devices };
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

  async #runPostStart(owner: Scope, container: Container, id: string): Promise<void> {
    const state = this.#state;
    const { name, lifecycle } = container;
    if (!lifecycle?.postStart || !this.#isRunning(name, id)) return;
    await using scope = owner.child('post-start', name);
    scope.task('exit-watch', '', async (task) => {
      await state.until(task, () => !this.#isRunning(name, id));
      scope.end();
    });
    try {
      await runHook(scope, lifecycle.postStart, actionTargetOf(state, container, id));
    } catch (error) {
      if (scope.aborted) return;
      const about = { ...state.about, container: name, containerId: id };
      const failure = { check: 'postStart', message: shortened(messageOf(error)) } as const;
      announce(state.context.service, containerUnhealthy, { ...about, ...failure }, 'warn');
      const stop = stopFrom(Date.now(), 'FailedPostStartHook', graceSecondsOf(state.record.pod));
      state.updateSlot(name, { kill: { ...stop, restart: false } });
    }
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
