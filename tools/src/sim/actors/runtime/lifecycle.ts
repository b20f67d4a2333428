import { GrpcError, status } from '@caulk/grpc';
import {
  ContainerState,
  type CreateContainerRequest,
  type ExecSyncRequest,
  type PodSandboxConfig,
} from '@caulk/proto/cri';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { wouldHang } from '../../env/disk.js';
import { behaviourOf, outcomeOf } from './behaviour.js';
import { findImage } from './images.js';
import {
  type Container,
  containerNameOf,
  nameOf,
  type RuntimeState,
  type Sandbox,
} from './state.js';

const { CONTAINER_CREATED, CONTAINER_RUNNING, CONTAINER_EXITED } = ContainerState;

/** The CRI calls that change something, as containerd does them, for one life of its daemon. */
export class Lifecycle {
  readonly #state: RuntimeState;
  /** The names of what is being made. */
  readonly #reserved = new Set<string>();

  constructor(state: RuntimeState) {
    this.#state = state;
    for (const container of state.containers.values()) container.starting = false;
  }

  sandbox(id: string): Sandbox {
    return found(this.#state.sandboxes.get(id), `sandbox "${id}"`);
  }

  container(id: string): Container {
    return found(this.#state.containers.get(id), `container "${id}"`);
  }

  async runSandbox(call: Scope, config: PodSandboxConfig): Promise<string> {
    const keyOf = ({ metadata }: PodSandboxConfig): string => JSON.stringify(metadata);
    const taken = [...this.#state.sandboxes.values()].map((each) => keyOf(each.config));
    this.#reserve(call, 'sandbox', keyOf(config), taken);
    await this.#work(call, 200);
    return this.#state.startSandbox(config).id;
  }

  async stopSandbox(call: Scope, sandbox: Sandbox): Promise<void> {
    const state = this.#state;
    for (const container of state.containersOf(sandbox))
      await this.stopContainer(call, container, 0);
    if (sandbox.alive) state.events.emit('sandboxStopping', sandbox);
    state.endSandbox(sandbox);
    // A container whose start was under way goes with the shim.
    for (const container of state.containersOf(sandbox))
      await this.stopContainer(call, container, 0);
    await this.#until(call, () => !sandbox.ready);
    if (sandbox.ip !== undefined) await this.#work(call, 60);
    sandbox.ip = undefined;
  }

  async removeSandbox(call: Scope, id: string): Promise<void> {
    const state = this.#state;
    const sandbox = state.sandboxes.get(id);
    if (!sandbox) return;
    await this.stopSandbox(call, sandbox);
    await this.#work(call, 10);
    for (let left; (left = state.containersOf(sandbox)[0]);)
      await this.removeContainer(call, left.id);
    state.sandboxes.delete(id);
    state.kernel.trace.note('containerd', `removes ${nameOf(sandbox)}`);
  }

  async createContainer(
    call: Scope,
    { podSandboxId, config }: CreateContainerRequest,
  ): Promise<string> {
    const state = this.#state;
    const { files, random } = state.kernel;
    const sandbox = this.sandbox(podSandboxId);
    if (!config?.metadata) throw new Error('container config must include metadata');
    if (!sandbox.ready)
      throw new GrpcError(
        status.NOT_FOUND,
        'failed to get sandbox container task: no running task found',
      );
    const keyOf = (owner: Sandbox, metadata: unknown): string => {
      const { name, namespace, uid } = owner.config.metadata ?? {};
      return JSON.stringify([metadata, name, namespace, uid]);
    };
    const taken = [...state.containers.values()].map((each) =>
      keyOf(each.sandbox, each.config.metadata),
    );
    this.#reserve(call, 'container', keyOf(sandbox, config.metadata), taken);
    const imageRef = found(findImage(state, config.image?.image), 'the image').id;
    await this.#work(call, 20);
    while (config.mounts.some(({ hostPath }) => wouldHang(files, hostPath)))
      await call.sleep(1_000);
    this.sandbox(podSandboxId);
    for (const { hostPath } of config.mounts)
      if (!files.find(hostPath)) files.makeDirectory(hostPath);
    const id = random.hex(64);
    state.containers.set(id, {
      ...{ id, sandbox, config, imageRef, name: config.metadata.name, createdAt: state.now },
      ...{
        state: CONTAINER_CREATED,
        startedAt: 0n,
        finishedAt: 0n,
        exitCode: 0,
        reason: '',
        message: '',
      },
      ...{ behaviour: undefined, exitedAt: undefined, starting: false, sick: false },
    });
    return id;
  }

  async startContainer(call: Scope, container: Container): Promise<void> {
    const state = this.#state;
    const { sandbox, config } = container;
    if (container.state !== CONTAINER_CREATED || container.starting) {
      throw new Error('failed to set starting state for container: it is not in created state');
    }
    const fail = (message: string): Error => {
      const failure = {
        exitCode: 128,
        reason: 'StartError',
        finishedAt: state.now,
        exitedAt: state.kernel.scheduler.now,
      };
      Object.assign(container, { ...failure, message, state: CONTAINER_EXITED });
      state.kernel.trace.note(
        'containerd',
        `cannot start ${containerNameOf(container)}: ${message}`,
      );
      return new Error(message);
    };
    if (!sandbox.ready) throw fail(`sandbox container "${sandbox.id}" is not running`);
    container.starting = true;
    try {
      await this.#work(call, 60);
    } catch {
      throw fail('failed to create containerd task: context canceled');
    } finally {
      container.starting = false;
    }
    const behaviour = behaviourOf(config.command);
    const missing = config.mounts.find(({ hostPath }) => !state.kernel.files.find(hostPath));
    if (!sandbox.alive) throw fail('failed to create containerd task: its namespaces are gone');
    if (missing) throw fail(`failed to create containerd task: no such file ${missing.hostPath}`);
    if (!behaviour) throw fail('failed to create containerd task: executable file not found');
    state.startContainer(container, behaviour);
  }

  /** A call that is cancelled while it waits never gets as far as SIGKILL. */
  async stopContainer(call: Scope, container: Container, seconds: number): Promise<void> {
    const exited = (): boolean => container.state !== CONTAINER_RUNNING;
    if (exited()) return;
    if (seconds > 0) {
      this.#state.signal(container, 'SIGTERM');
      await this.#until(call, exited, seconds * 1000);
    }
    this.#state.signal(container, 'SIGKILL');
    await this.#until(call, exited);
  }

  async removeContainer(call: Scope, id: string): Promise<void> {
    const container = this.#state.containers.get(id);
    if (!container) return;
    await this.#work(call, 5);
    await this.stopContainer(call, container, 0);
    if (container.starting) throw new Error("container is in starting state, can't be removed");
    this.#state.containers.delete(id);
  }

  async execute(call: Scope, { containerId, cmd, timeout }: ExecSyncRequest): Promise<number> {
    const container = this.container(containerId);
    if (!container.behaviour)
      throw new Error('failed to exec in container: container is in CONTAINER_EXITED state');
    const { seconds, exitCode } = outcomeOf(cmd, container.sick);
    const late = timeout > 0n && seconds >= timeout;
    const takesMs =
      (late ? Number(timeout) : seconds) * 1000 + this.#state.kernel.random.latency(20);
    if (await this.#until(call, () => container.state !== CONTAINER_RUNNING, takesMs)) return 137;
    if (late)
      throw new GrpcError(
        status.DEADLINE_EXCEEDED,
        `failed to exec in container: timeout ${timeout}s exceeded`,
      );
    return exitCode;
  }

  #reserve(call: Scope, kind: string, key: string, taken: string[]): void {
    if (this.#reserved.has(key) || taken.includes(key)) {
      throw new Error(`failed to reserve ${kind} name: name ${key} is reserved`);
    }
    this.#reserved.add(key);
    call.defer(() => this.#reserved.delete(key));
  }

  #work(call: Scope, usualMs: number): Promise<void> {
    return call.sleep(this.#state.kernel.random.latency(usualMs));
  }

  /** Resolves false when the time is up. */
  async #until(call: Scope, isDone: () => boolean, timeoutMs = NO_DEADLINE): Promise<boolean> {
    if (isDone()) return true;
    const done = new Wakeup();
    // By a timer, so that a daemon that is dead or frozen does not go on.
    call.on(this.#state.events, 'exitShown', () => isDone() && call.after(0, done.notify));
    return done.wait(call, timeoutMs);
  }
}

function found<T>(thing: T | undefined, what: string): T {
  if (thing) return thing;
  throw new GrpcError(status.NOT_FOUND, `an error occurred when try to find ${what}: not found`);
}
