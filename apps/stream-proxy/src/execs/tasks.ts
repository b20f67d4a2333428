import { dirname, isAbsolute } from 'node:path';
import { unlessGone } from '@caulk/cri';
import { connect, type Connection } from '@caulk/grpc';
import { ProcessDetails, TasksClient } from '@caulk/proto/containerd-tasks';
import type { Scope } from '@caulk/scope';
import { Metadata } from '@grpc/grpc-js';
import type { Sighting } from './match.js';
import {
  commandLineOf,
  type HostProcess,
  isAlive,
  isInContainer,
  readProcess,
} from './processes.js';

const CALL_TIMEOUT_MS = 10_000;
const LOOK_AGAIN_MS = 10;

export interface ContainerProcess extends HostProcess {
  /** Set for the first process of an exec. */
  execId: string | undefined;
}

/** The processes of containers, through containerd's own API: CRI has no word for an exec's. */
export class Tasks {
  readonly #connection: Connection<TasksClient>;
  readonly #metadata = new Metadata();

  constructor(scope: Scope, endpoint: string) {
    this.#connection = connect(scope, TasksClient, endpoint, { timeoutMs: CALL_TIMEOUT_MS });
    this.#metadata.set('containerd-namespace', 'k8s.io');
  }

  /** So that a sighting, which must be quick, need not dial first. */
  async dial({ signal }: Scope): Promise<void> {
    if (!this.#connection.connected) await this.#connection.ready({ signal });
  }

  /** Those that this service can see in the container's cgroup. */
  async list({ signal }: Scope, containerId: string): Promise<ContainerProcess[]> {
    const options = { signal, metadata: this.#metadata };
    const reply = await unlessGone(this.#connection.call('listPids', { containerId }, options));
    return (reply?.processes ?? []).flatMap(({ pid, info }) => {
      const found = isInContainer(pid, containerId) && readProcess(pid);
      const isExec = info?.typeUrl.endsWith('.ProcessDetails') === true;
      const execId = isExec ? ProcessDetails.decode(info.value).execId : undefined;
      return found ? { ...found, execId } : [];
    });
  }

  /** Where the runtime makes a directory of FIFOs for the container, and one for each exec. */
  async fifoDirectory({ signal }: Scope, containerId: string): Promise<string | undefined> {
    const options = { signal, metadata: this.#metadata };
    const { process } = await this.#connection.call('get', { containerId, execId: '' }, options);
    return process && isAbsolute(process.stdout) ? dirname(dirname(process.stdout)) : undefined;
  }

  /** What an exec's first process is as it starts. Undefined if it has ended. */
  async sight(
    scope: Scope,
    containerId: string,
    execId: string,
    leader: HostProcess,
  ): Promise<Sighting | undefined> {
    const deadline = performance.now() + CALL_TIMEOUT_MS;
    let commandLine = commandLineOf(leader.pid);
    // The runtime tells of the start a moment before its own helper has become the command.
    while (/^(\S*runc\S* init)?$/.test(commandLine.join(' ')) && performance.now() < deadline) {
      if (!isAlive(leader)) return undefined;
      await scope.sleep(LOOK_AGAIN_MS);
      commandLine = commandLineOf(leader.pid);
    }
    const options = { signal: scope.signal, metadata: this.#metadata };
    const reply = await unlessGone(this.#connection.call('get', { containerId, execId }, options));
    if (!reply?.process) return undefined;
    return { commandLine, stdin: reply.process.stdin !== '', tty: reply.process.terminal };
  }
}
