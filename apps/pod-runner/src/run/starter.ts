import { messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import { lacksSeLinux } from '../cri/security.js';
import { ensureImageVolumes } from '../images/volumes.js';
import { warnAbout } from '../pod/events.js';
import { startFailure } from '../pod/redaction.js';
import { Rejection, WaitingError } from '../pod/waiting.js';
import { restartCountFromLogs } from '../resources/logs/index.js';
import { collectGarbage, removeContainer } from './garbage.js';
import { type Member, membersOf, obstaclesOf } from './members.js';
import type { Made, Observer } from './observer.js';
import { afterStop } from './phase.js';
import type { StartStep } from './plan.js';
import { runPostStart } from './post-start.js';
import { Resizer } from './resizer.js';
import type { RunState } from './state.js';
import { isBeingStopped, stopSandboxes } from './stopping.js';
import { garbageOf, type SandboxView } from './view.js';

const GARBAGE_RETRY_MS = 5_000;

/**
 * Takes the steps that bring a pod up. The scope of a step cancels it, except in a call
 * that makes something: a cancelled one might still take effect, so it is left to settle.
 */
export class Starter {
  readonly #life: Scope;
  readonly #state: RunState;
  readonly #observer: Observer;
  readonly resizer: Resizer;
  /** The call that a stop would have to wait for. */
  unsettled: string | undefined;
  mayCollect = true;

  constructor(life: Scope, state: RunState, observer: Observer) {
    this.#life = life;
    this.#state = state;
    this.#observer = observer;
    this.resizer = new Resizer(life, state);
  }

  async take(scope: Scope, step: StartStep): Promise<void> {
    const state = this.#state;
    switch (step.do) {
      case 'replaceSandboxes': {
        const stop = state.stopFor('SandboxChanged');
        return stopSandboxes(scope, state, this.#observer, step.ids, () => stop);
      }
      case 'backOff': {
        const message = "the pod's sandbox keeps dying as it starts: see the runtime's log";
        const wait = state.waits.beginTry(undefined, '');
        wait(new WaitingError('SandboxBackOff', message, step.delayMs));
        return;
      }
      case 'createSandbox': {
        const wait = state.waits.beginTry(undefined, 'FailedCreatePodSandBox');
        return this.#createSandbox(scope, step.attempt).catch((error: unknown) => {
          if (scope.aborted) return;
          if (error instanceof Rejection) reject(state, error);
          else wait(error);
        });
      }
      case 'startContainer': {
        if (await isBeingStopped(scope, state, step.sandbox.id))
          return this.take(scope, { do: 'replaceSandboxes', ids: [step.sandbox.id] });
        const { name, current } = step.member.slot;
        const wait = state.waits.beginTry(name, 'CreateContainerError');
        return this.#startContainer(scope, step.member, step.sandbox).catch((error: unknown) => {
          if (!scope.aborted) wait(error);
          // A start that failed inside the container is an exit, and has that back-off instead.
          if (state.slot(name)?.current?.id !== current?.id) state.waits.clear(name);
        });
      }
      case 'runPostStart':
        return runPostStart(scope, state, step.member.container, step.id);
      case 'resize':
        return this.resizer.resize(scope);
      case 'collectGarbage':
        await collectGarbage(scope, state).catch((error: unknown) => {
          state.context.service.log.debug(
            state.about,
            `a dead container stays: ${messageOf(error)}`,
          );
          this.mayCollect = false;
          this.#life.after(GARBAGE_RETRY_MS, () => {
            this.mayCollect = true;
            state.wake();
          });
        });
        this.#observer.invalidate();
    }
  }

  async #createSandbox(scope: Scope, attempt: number): Promise<void> {
    const state = this.#state;
    const { runtime, resources, images, watch, facts, objects, service, readmit } = state.context;
    const { pod } = state;
    if (!state.file.isStored) {
      // Asked meanwhile, so that the answer is there in its turn.
      if (!pod.spec.hostNetwork) watch.requireNetwork(scope).catch(() => undefined);
      await scope.wait(state.file.save(), NO_DEADLINE).catch((error: unknown) => {
        throw new WaitingError('StateNotStored', messageOf(error));
      });
    }
    await readmit(scope, state.record);
    if (!pod.spec.hostNetwork) await watch.requireNetwork(scope);
    await resources.prepare(scope, state);
    if (lacksSeLinux(state.context.node, pod)) {
      const message = 'seLinuxOptions have no effect, as SELinux is not enabled on the node';
      warnAbout(service, pod, 'SELinuxDisabled', message);
    }
    const config = await resources.sandboxConfig(scope, state, attempt);
    const runtimeHandler = await objects.runtimeHandler(scope, pod);
    // As under the kubelet: it may have to pull an image, and wait for the network's plugins.
    const timeoutMs = 2 * service.config.runtimeRequestTimeoutMs;
    const made = this.#settle(scope, 'RunPodSandbox', async (signal) => {
      const request = { config, runtimeHandler };
      const reply = await runtime.call('runPodSandbox', request, { signal, timeoutMs });
      return { sandboxId: reply.podSandboxId };
    });
    const [first] = membersOf(state.record);
    if (first) images.lookAhead(this.#life, scope, { pod, container: first.container });
    const { sandboxId } = await made.catch((error: unknown) => {
      facts.forget();
      throw error;
    });
    state.spared = sandboxId;
    await this.#observer.catchUp(scope);
    if (state.record.sandbox?.id !== sandboxId)
      throw new Error('the runtime has lost the new sandbox');
  }

  async #startContainer(scope: Scope, member: Member, sandbox: SandboxView): Promise<void> {
    const state = this.#state;
    const { runtime } = state.context;
    const { container } = member;
    const { name } = container;
    const id = await this.#createContainer(scope, member, sandbox);
    if (container.lifecycle?.postStart) {
      state.update({ postStartDue: id });
      await state.file.trySave(scope);
    }
    state.starting = id;
    try {
      await this.#settle(scope, 'StartContainer', async (signal) => {
        await runtime.call('startContainer', { containerId: id }, { signal });
        return { sandboxId: sandbox.id, containerId: id };
      }).catch(async (error: unknown) => {
        // Only the answer may have been lost, and then the hook is still due.
        await this.#observer.relist(scope);
        if (!this.#isRunning(name, id))
          throw new WaitingError('RunContainerError', startFailure(container, messageOf(error)));
      });
      await this.#observer.catchUp(scope);
      this.resizer.noteStarted(container, id);
    } finally {
      state.starting = undefined;
    }
  }

  async #createContainer(
    scope: Scope,
    { container, kind, slot }: Member,
    sandbox: SandboxView,
  ): Promise<string> {
    const state = this.#state;
    const { runtime, resources, images, service } = state.context;
    const { pod } = state.record;
    const unsupported = obstaclesOf(state.record.unsupported, kind);
    if (unsupported.length > 0) throw new WaitingError('Unsupported', unsupported.join('; '));
    // One that was never started still holds its name in the runtime.
    for (const dead of garbageOf(state.view).containers) {
      const inTheWay = dead.name === slot.name && dead.state === 'unstarted';
      if (!inTheWay) continue;
      await removeContainer(scope, state, dead).finally(() => this.#observer.invalidate());
    }
    const sandboxConfig = await resources.sandboxConfig(scope, state, sandbox.attempt);
    const wanted = { pod, container, sandboxConfig };
    const imageVolumes = await ensureImageVolumes(state.context, this.#life, scope, wanted);
    const lastRef = slot.current?.imageRef;
    const image = await images.ensure(this.#life, scope, { ...wanted, lastRef });

    const restartCount = slot.current
      ? slot.current.attempt + 1
      : await restartCountFromLogs(service, pod, slot.name);
    const { ips: podIPs, runtimeHandler } = sandbox;
    const targetId = targetOf(state, slot.name);
    const request = {
      container,
      restartCount,
      podIPs,
      runtimeHandler,
      image,
      imageVolumes,
      targetId,
    };
    const config = await resources.containerConfig(scope, state, request);
    const { containerId } = await this.#settle(scope, 'CreateContainer', async (signal) => {
      const wanted = { podSandboxId: sandbox.id, config, sandboxConfig };
      const reply = await runtime.call('createContainer', wanted, { signal });
      return { sandboxId: sandbox.id, containerId: reply.containerId };
    });
    return containerId;
  }

  #isRunning(name: string, id: string): boolean {
    const current = this.#state.slot(name)?.current;
    return current?.id === id && current.state === 'running';
  }

  async #settle<T extends Made>(
    scope: Scope,
    name: string,
    call: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    scope.throwIfAborted();
    this.unsettled = name;
    let made: T | undefined;
    try {
      return (made = await call(this.#life.signal));
    } finally {
      this.unsettled = undefined;
      // A call that failed may have changed anything.
      this.#observer.invalidate(made);
    }
  }
}

/** The container whose processes an ephemeral one is to see, unless it sees them anyway. */
function targetOf(state: RunState, name: string): string | undefined {
  const { ephemeralContainers = [], shareProcessNamespace, hostPID } = state.pod.spec;
  const target = ephemeralContainers.find((each) => each.name === name)?.targetContainerName;
  if (!target || shareProcessNamespace || hostPID) return undefined;
  const { current } = state.slot(target) ?? {};
  if (current?.state === 'running') return current.id;
  throw new WaitingError(
    'CreateContainerConfigError',
    `its target container ${target} is not running`,
  );
}

function reject(state: RunState, { reason, message }: Rejection): void {
  const stop = state.stopFor(reason);
  state.update({ phase: afterStop(state.record.phase, { stop, rejection: { reason, message } }) });
  warnAbout(state.context.service, state.pod, reason, message);
}
