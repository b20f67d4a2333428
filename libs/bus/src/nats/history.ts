import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import {
  AckPolicy,
  createInbox,
  DeliverPolicy,
  DiscardPolicy,
  nanos,
  type NatsConnection,
  NatsError,
  StorageType,
} from 'nats';
import { BusError } from '../errors.js';
import type { HistoryLimits, TransportHistory } from '../transport.js';

const TIMEOUT_MS = 5_000;

/** Keeps messages in a JetStream stream. */
export class JetStreamHistory implements TransportHistory {
  readonly #nats: NatsConnection;
  readonly #inbox: string;

  constructor(nats: NatsConnection, inbox: string) {
    this.#nats = nats;
    this.#inbox = inbox;
  }

  async keep(scope: Scope, stream: string, pattern: string, limits: HistoryLimits): Promise<void> {
    const manager = await this.#nats.jetstreamManager({ checkAPI: false });
    const config = {
      name: stream,
      subjects: [pattern],
      storage: StorageType.File,
      discard: DiscardPolicy.Old,
      max_bytes: limits.maxBytes,
      max_age: nanos(limits.maxAgeMs),
    };
    const add = (): Promise<unknown> =>
      scope.wait(manager.streams.add(config), TIMEOUT_MS, 'JetStream');
    // Of two clients that make the stream at once, one can be told that it overlaps with itself.
    await add().catch((error: unknown) => {
      if (error instanceof NatsError && error.api_error) return add();
      throw error;
    });
  }

  /** The stream's size limit bounds what is read. */
  async read(scope: Scope, stream: string, since: Date | undefined): Promise<Uint8Array[]> {
    const messages: Uint8Array[] = [];
    const arrived = new Wakeup();
    const progress = { complete: false };
    const inbox = createInbox(this.#inbox);
    const subscription = this.#nats.subscribe(inbox, {
      callback: (error, message) => {
        if (error) return;
        // The last token of a delivery's reply subject is how many are still to come.
        progress.complete ||= message.reply?.endsWith('.0') ?? false;
        messages.push(message.data);
        arrived.notify();
      },
    });
    scope.defer(() => subscription.unsubscribe(), 'subscription');
    if ((await this.#startDelivery(scope, stream, inbox, since)) === 0) return messages;
    while (!progress.complete) {
      if (!(await arrived.wait(scope, TIMEOUT_MS))) {
        throw new BusError('timeout', 'the broker stopped sending the event history');
      }
    }
    return messages;
  }

  /** Returns how many messages there are. The consumer ends by itself once nobody listens. */
  async #startDelivery(
    scope: Scope,
    stream: string,
    inbox: string,
    since: Date | undefined,
  ): Promise<number> {
    try {
      const manager = await this.#nats.jetstreamManager({ checkAPI: false });
      const added = manager.consumers.add(stream, {
        // eslint-disable-next-line @typescript-eslint/no-deprecated -- a pull consumer's close can hang
        deliver_subject: inbox,
        ack_policy: AckPolicy.None,
        deliver_policy: since ? DeliverPolicy.StartTime : DeliverPolicy.All,
        ...(since && { opt_start_time: since.toISOString() }),
        inactive_threshold: nanos(1_000),
        mem_storage: true,
      });
      const consumer = await scope.wait(added, TIMEOUT_MS, 'JetStream');
      return consumer.num_pending + consumer.delivered.consumer_seq;
    } catch (cause) {
      const message = `the broker has no event history (${messageOf(cause)}): check that it has JetStream, and room on its disk`;
      throw new BusError('unavailable', message, { cause });
    }
  }
}
