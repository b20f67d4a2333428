import { EventEmitter } from 'node:events';
import { connect, type Connection } from '@caulk/grpc';
import { EventsClient, TaskExecStarted, TaskExit } from '@caulk/proto/containerd-events';
import { messageOf, type Scope } from '@caulk/scope';

const TOPICS = {
  started: { topic: '/tasks/exec-started', type: TaskExecStarted },
  exited: { topic: '/tasks/exit', type: TaskExit },
};
const DIAL_TIMEOUT_MS = 5_000;

/** Both kinds, on one connection. */
export function followExecs(
  scope: Scope,
  endpoint: string,
): Record<keyof typeof TOPICS, ExecEvents> {
  const connection = connect(scope, EventsClient, endpoint, { timeoutMs: DIAL_TIMEOUT_MS });
  return {
    started: new ExecEvents(scope, connection, 'started'),
    exited: new ExecEvents(scope, connection, 'exited'),
  };
}

/**
 * containerd's word of each exec, whoever asked for it: either `started` or `exited`.
 * They are apart because most execs need only the first.
 * After `lost`, some may go untold.
 */
export class ExecEvents extends EventEmitter {
  /** Why the last subscription ended, as it does at once on another runtime. */
  failure: string | undefined;
  readonly #kind: keyof typeof TOPICS;
  readonly #scope: Scope;
  readonly #connection: Connection<EventsClient>;
  #reader: Scope | undefined;

  constructor(scope: Scope, connection: Connection<EventsClient>, kind: keyof typeof TOPICS) {
    super();
    this.#kind = kind;
    this.#scope = scope;
    this.#connection = connection;
  }

  /** Call before starting an exec. The subscription then lasts as long as the runtime does. */
  async subscribe({ signal }: Scope): Promise<void> {
    if (!this.#connection.connected) await this.#connection.ready({ signal });
    if (this.#reader?.aborted === false) return;
    this.failure = undefined;
    this.#reader = this.#scope.task('exec-events', '', async (task) => {
      const cause = await this.#read(task).then(() => 'it ended the stream', messageOf);
      this.failure = `the runtime does not tell of execs (${cause})`;
      this.emit('lost');
    });
  }

  async #read({ signal }: Scope): Promise<void> {
    const { topic, type } = TOPICS[this.#kind];
    const filters = [`namespace=="k8s.io",topic=="${topic}"`];
    for await (const { event } of this.#connection.stream('subscribe', { filters }, { signal })) {
      if (event) this.emit(this.#kind, type.decode(event.value));
    }
  }
}
