import { EventEmitter } from 'node:events';
import { connect, type Connection } from '@caulk/grpc';
import { EventsClient, TaskExecStarted, TaskExit } from '@caulk/proto/containerd-events';
import { messageOf, type Scope } from '@caulk/scope';

const TOPICS = new Map<string, [event: string, { decode: (bytes: Uint8Array) => object }]>([
  ['/tasks/exec-started', ['started', TaskExecStarted]],
  ['/tasks/exit', ['exited', TaskExit]],
]);
const FILTERS = [...TOPICS.keys()].map((topic) => `namespace=="k8s.io",topic=="${topic}"`);
const DIAL_TIMEOUT_MS = 5_000;

/**
 * containerd's word of each exec, whoever asked for it: `started` and `exited`.
 * After `lost`, some may go untold.
 */
export class ExecEvents extends EventEmitter {
  /** Why the last subscription ended, as it does at once on another runtime. */
  failure: string | undefined;
  readonly #scope: Scope;
  readonly #connection: Connection<EventsClient>;
  #reader: Scope | undefined;

  constructor(scope: Scope, endpoint: string) {
    super();
    this.#scope = scope;
    this.#connection = connect(scope, EventsClient, endpoint, { timeoutMs: DIAL_TIMEOUT_MS });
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
    const envelopes = this.#connection.stream('subscribe', { filters: FILTERS }, { signal });
    for await (const { topic, event } of envelopes) {
      const [name, type] = TOPICS.get(topic) ?? [];
      if (name && type && event) this.emit(name, type.decode(event.value));
    }
  }
}
