import { EventEmitter } from 'node:events';
import { dirname, join } from 'node:path';
import { LABEL } from '@caulk/cri';
import {
  type ContainerConfig,
  ContainerState,
  type Image,
  type PodSandboxConfig,
} from '@caulk/proto/cri';
import type { Inode } from '../../env/inode.js';
import type { Kernel } from '../../env/kernel.js';
import { CGROUP_ROOT, MACHINE } from '../../env/machine.js';
import { type Behaviour, FOREVER } from './behaviour.js';

const IDLE_BYTES = 8 * 2 ** 20;

export interface Sandbox {
  id: string;
  config: PodSandboxConfig;
  createdAt: bigint;
  /** Whether its pause process runs. */
  alive: boolean;
  /** As CRI shows it, which is a moment later. */
  ready: boolean;
  /** Its address, and with that its host ports, until it is stopped. */
  ip: string | undefined;
}

export interface Container {
  id: string;
  name: string;
  sandbox: Sandbox;
  config: ContainerConfig;
  imageRef: string;
  createdAt: bigint;
  /** While its process runs. */
  behaviour: Behaviour | undefined;
  starting: boolean;
  /** As CRI shows it, which is a moment later. */
  state: ContainerState;
  startedAt: bigint;
  finishedAt: bigint;
  exitCode: number;
  reason: string;
  message: string;
  /** Its probes fail. */
  sick: boolean;
  /** Set once its memory grows without end: since when in virtual time, and by how much each second. */
  growth?: { since: number; bytesPerSecond: number };
  /** In virtual time. */
  exitedAt: number | undefined;
  firstSignalAt?: number;
}

interface RuntimeEvents {
  sandboxStarted: [sandbox: Sandbox];
  containerStarted: [container: Container];
  containerUpdated: [];
  /** A CRI call has sent it. */
  signalled: [container: Container, signal: 'SIGTERM' | 'SIGKILL'];
  /** The pause process or a container's has ended. */
  exited: [id: string];
  /** CRI now shows that. */
  exitShown: [id: string];
  /** A CRI call is about to end a sandbox that is alive. */
  sandboxStopping: [sandbox: Sandbox];
}

export function nameOf({ config: { metadata, labels }, id }: Sandbox): string {
  return `${metadata?.name ?? ''} (run ${labels[LABEL.run] ?? '?'}, sandbox ${id.slice(0, 6)})`;
}

export function containerNameOf({ name, id, sandbox }: Container): string {
  return `container ${name} ${id.slice(0, 6)} of ${nameOf(sandbox)}`;
}

/** What outlives the runtime's daemon: its database, and the processes under its shims. */
export class RuntimeState {
  readonly events = new EventEmitter<RuntimeEvents>().setMaxListeners(0);
  readonly sandboxes = new Map<string, Sandbox>();
  readonly containers = new Map<string, Container>();
  readonly images = new Map<string, Image>();
  readonly kernel: Kernel;
  version = '1.6.20';
  #addresses = 0;

  constructor(kernel: Kernel) {
    this.kernel = kernel;
    kernel.events.on('poweredOff', () => {
      for (const sandbox of this.sandboxes.values()) {
        Object.assign(sandbox, { alive: false, ready: false, ip: undefined });
      }
      for (const container of this.containers.values()) {
        if (container.state !== ContainerState.CONTAINER_RUNNING) continue;
        if (container.behaviour) this.#noteExit(container, 255, 'Unknown');
        container.state = ContainerState.CONTAINER_EXITED;
      }
    });
  }

  get now(): bigint {
    return BigInt(this.kernel.wallTime) * 1_000_000n;
  }

  get running(): Container[] {
    return [...this.containers.values()].filter(({ behaviour }) => behaviour);
  }

  containersOf(sandbox: Sandbox): Container[] {
    return [...this.containers.values()].filter((each) => each.sandbox === sandbox);
  }

  startSandbox(config: PodSandboxConfig): Sandbox {
    const address = this.#addresses++;
    const ip = `10.88.${(address >> 7) & 255}.${(address & 127) + 2}`;
    const id = this.kernel.random.hex(64);
    const sandbox = { id, config, ip, createdAt: this.now, alive: true, ready: true };
    this.sandboxes.set(id, sandbox);
    this.#enterCgroup(sandbox, id);
    this.#note(`starts ${nameOf(sandbox)}`);
    this.events.emit('sandboxStarted', sandbox);
    return sandbox;
  }

  /** Its containers run on, and its network stays. */
  endSandbox(sandbox: Sandbox): void {
    if (!sandbox.alive) return;
    sandbox.alive = false;
    this.#note(`sees the end of ${nameOf(sandbox)}`);
    this.#afterExit(sandbox, sandbox.id, () => (sandbox.ready = false));
  }

  startContainer(container: Container, behaviour: Behaviour): void {
    const state = ContainerState.CONTAINER_RUNNING;
    Object.assign(container, { behaviour, state, startedAt: this.now });
    this.#enterCgroup(container.sandbox, container.id).memoryBytes = () => this.memoryOf(container);
    this.openLog(container);
    this.#note(`starts ${containerNameOf(container)}`);
    this.#exitAfter(container, behaviour.runSeconds, behaviour.exitCode);
    this.events.emit('containerStarted', container);
  }

  signal(container: Container, signal: 'SIGTERM' | 'SIGKILL'): void {
    if (!container.behaviour) return;
    this.#note(`sends ${signal} to ${containerNameOf(container)}`);
    container.firstSignalAt ??= this.kernel.scheduler.now;
    this.events.emit('signalled', container, signal);
    if (signal === 'SIGKILL') this.endContainer(container, 137);
    else this.#exitAfter(container, container.behaviour.stopSeconds, 0);
  }

  endContainer(
    container: Container,
    exitCode: number,
    reason = exitCode ? 'Error' : 'Completed',
  ): void {
    if (!container.behaviour) return;
    this.#noteExit(container, exitCode, reason);
    this.#note(`sees the exit of ${containerNameOf(container)} with ${exitCode}`);
    this.#afterExit(container.sandbox, container.id, () => {
      container.state = ContainerState.CONTAINER_EXITED;
    });
  }

  memoryOf({ growth }: Container): number {
    const seconds = growth ? (this.kernel.scheduler.now - growth.since) / 1000 : 0;
    return Math.min(
      MACHINE.memoryBytes(),
      IDLE_BYTES + Math.floor(seconds * (growth?.bytesPerSecond ?? 0)),
    );
  }

  logPathOf({ sandbox, config }: Container): string {
    return config.logPath && join(sandbox.config.logDirectory, config.logPath);
  }

  openLog(container: Container): void {
    const { files } = this.kernel;
    const path = this.logPathOf(container);
    if (!path || files.find(path)) return;
    files.withRoom(() => {
      files.makeDirectory(dirname(path));
      files.write(path, 'started\n');
    });
  }

  #exitAfter(container: Container, seconds: number, exitCode: number): void {
    if (seconds >= FOREVER) return;
    const { scheduler, random } = this.kernel;
    scheduler.after(seconds * 1000 + random.latency(5), () =>
      this.endContainer(container, exitCode),
    );
  }

  #noteExit(container: Container, exitCode: number, reason: string): void {
    const exitedAt = this.kernel.scheduler.now;
    Object.assign(container, {
      behaviour: undefined,
      finishedAt: this.now,
      exitedAt,
      exitCode,
      reason,
    });
  }

  #afterExit(sandbox: Sandbox, id: string, show: () => void): void {
    const { files, scheduler, random } = this.kernel;
    const path = cgroupOf(sandbox, id);
    const cgroup = files.find(path);
    if (cgroup) cgroup.busy = false;
    this.events.emit('exited', id);
    scheduler.after(random.latency(10), () => {
      files.remove(path);
      show();
      this.events.emit('exitShown', id);
    });
  }

  /** As runc does, it makes whatever is missing above. */
  #enterCgroup(sandbox: Sandbox, id: string): Inode {
    const { files } = this.kernel;
    const path = cgroupOf(sandbox, id);
    files.makeDirectory(dirname(path));
    return Object.assign(files.create(path, 'directory', 0o755), { busy: true });
  }

  #note(what: string): void {
    this.kernel.trace.note('containerd', what);
  }
}

function cgroupOf({ config }: Sandbox, id: string): string {
  return join(CGROUP_ROOT, config.linux?.cgroupParent ?? '', id);
}
