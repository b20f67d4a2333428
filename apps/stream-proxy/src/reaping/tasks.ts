import { constants } from 'node:os';
import { unlessGone } from '@caulk/cri';
import { connect, type Connection } from '@caulk/grpc';
import { ProcessDetails, TasksClient } from '@caulk/proto/containerd-tasks';
import type { Scope } from '@caulk/scope';
import { Metadata } from '@grpc/grpc-js';
import type { Sighting } from './match.js';
import { commandLineOf, type HostProcess, isInContainer, readProcess } from './processes.js';

const CALL_TIMEOUT_MS = 10_000;

export interface ContainerProcess extends HostProcess {
  /** Set for the first process of an exec. */
  execId: string | undefined;
}

export type ExecProcess = ContainerProcess & { execId: string };

export function isExec(candidate: ContainerProcess): candidate is ExecProcess {
  return candidate.execId !== undefined;
}

/** The processes of containers, through containerd's own API: CRI has no word for an exec's. */
export class Tasks {
  readonly #connection: Connection<TasksClient>;
  readonly #metadata = new Metadata();

  constructor(scope: Scope, endpoint: string) {
    this.#connection = connect(scope, TasksClient, endpoint, { timeoutMs: CALL_TIMEOUT_MS });
    this.#metadata.set('containerd-namespace', 'k8s.io');
  }

  /** Those that this service can see in the container's cgroup. Throws if it can see none. */
  async list({ signal }: Scope, containerId: string): Promise<ContainerProcess[]> {
    const options = { signal, metadata: this.#metadata };
    const { processes } = await this.#connection.call('listPids', { containerId }, options);
    const seen = processes.flatMap(({ pid, info }) => {
      const found = readProcess(pid);
      const execId = info?.typeUrl.endsWith('.ProcessDetails')
        ? ProcessDetails.decode(info.value).execId
        : undefined;
      return found && isInContainer(pid, containerId) ? [{ ...found, execId }] : [];
    });
    if (seen.length > 0 || processes.length === 0) return seen;
    throw new Error("the container's processes are not visible: share the host's PID namespace");
  }

  /** Undefined if the exec has ended. */
  async sight(
    { signal }: Scope,
    containerId: string,
    { execId, pid }: ExecProcess,
  ): Promise<Sighting | undefined> {
    const options = { signal, metadata: this.#metadata };
    const reply = await unlessGone(this.#connection.call('get', { containerId, execId }, options));
    if (!reply?.process) return undefined;
    const { stdin, terminal } = reply.process;
    return { commandLine: commandLineOf(pid), stdin: stdin !== '', tty: terminal };
  }

  /** By exec ID, which no other process can come to have. */
  async signal(
    scope: Scope,
    containerId: string,
    execId: string,
    name: NodeJS.Signals,
  ): Promise<void> {
    const request = { containerId, execId, signal: constants.signals[name] };
    const options = { signal: scope.signal, metadata: this.#metadata };
    await unlessGone(this.#connection.call('kill', request, options));
  }
}
