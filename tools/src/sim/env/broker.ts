import {
  BusError,
  type Transport,
  type TransportConnection,
  type TransportMessage,
  type TransportOptions,
} from '@caulk/bus';
import type { Scope } from '@caulk/scope';
import type { Kernel } from './kernel.js';
import type { Process } from './process.js';
import { Wire } from './wire.js';

/** NATS' default, and the pause of Caulk's client. */
const MAX_PAYLOAD_BYTES = 1024 * 1024;
const RECONNECT_MS = 200;

export interface MessageFault {
  does: 'lose' | 'repeat' | 'delay';
  delayMs: number;
}

interface Subscription {
  matches: (subject: string) => boolean;
  deliver: (message: TransportMessage) => void;
}

interface Client {
  process: Process;
  subscriptions: Set<Subscription>;
  inbound: Wire;
  /** Rises when its connection is cut, so that what was on its way is lost. */
  session: number;
  connected: boolean;
  cut: () => void;
}

/** NATS, as far as the bus relies on it. */
export class Broker {
  running = true;
  /** Each may choose a fault for a message. */
  readonly faults = new Set<(subject: string) => MessageFault | undefined>();
  readonly #kernel: Kernel;
  readonly #clients = new Set<Client>();

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
  }

  /** Cuts the connections of one program, or of all. They are made again while the broker runs. */
  disconnect(name?: string): void {
    for (const { process, cut } of this.#clients)
      if ((name ?? process.name) === process.name) cut();
  }

  transportOf(process: Process): Transport {
    const { random } = this.#kernel;
    return {
      uniqueId: () => random.hex(16),
      connect: async (scope, options) => {
        await scope.sleep(random.latency(2));
        if (!this.running) throw new BusError('unavailable', 'no broker answers');
        return this.#accept(process, scope, options);
      },
    };
  }

  #accept(process: Process, scope: Scope, { onDown, onUp }: TransportOptions): TransportConnection {
    const { random } = this.#kernel;
    const reconnect = (): void => {
      scope.after(RECONNECT_MS + random.integer(100), () => {
        client.connected = this.running;
        if (client.connected) onUp();
        else reconnect();
      });
    };
    const client: Client = {
      process,
      subscriptions: new Set(),
      inbound: new Wire(this.#kernel),
      session: 0,
      connected: true,
      cut() {
        if (!client.connected) return;
        client.connected = false;
        client.session++;
        client.inbound.send(process, () => {
          if (scope.aborted) return;
          onDown();
          reconnect();
        });
      },
    };
    this.#clients.add(client);
    process.hold(scope, 'socket', () => this.#clients.delete(client));
    return {
      maxPayload: MAX_PAYLOAD_BYTES,
      publish: (subject, data, request) => {
        if (data.length > MAX_PAYLOAD_BYTES) throw new Error('MAX_PAYLOAD_EXCEEDED');
        if (process.alive && client.connected) this.#route(client, { subject, data, ...request });
      },
      subscribe(pattern, deliver) {
        const subscription = { matches: matcherOf(pattern), deliver };
        client.subscriptions.add(subscription);
        return () => client.subscriptions.delete(subscription);
      },
      flush: () =>
        new Promise((resolve, reject) => {
          client.inbound.send(process, () => {
            if (client.connected) resolve();
            else reject(new Error('the connection was lost'));
          });
        }),
    };
  }

  #route(sender: Client, message: TransportMessage): void {
    this.#kernel.trace.detail?.(sender.process.name, `sends ${message.subject}`);
    this.#kernel.events.emit('published', message);
    if (this.#fanOut(message) || message.reply === undefined) return;
    this.#fanOut({ subject: message.reply, data: new Uint8Array(), noResponders: true });
  }

  /** False if nobody subscribes. */
  #fanOut(message: TransportMessage): boolean {
    let heard = false;
    for (const client of this.#clients) {
      if (!client.connected) continue;
      for (const subscription of client.subscriptions) {
        if (!subscription.matches(message.subject)) continue;
        heard = true;
        this.#deliver(client, subscription, message);
      }
    }
    return heard;
  }

  #deliver(client: Client, subscription: Subscription, message: TransportMessage): void {
    const { process, session } = client;
    const arrive = (): void => {
      if (client.session === session && client.subscriptions.has(subscription))
        subscription.deliver(message);
    };
    const fault = [...this.faults].map((choose) => choose(message.subject)).find(Boolean);
    if (!fault || fault.does === 'repeat') client.inbound.send(process, arrive);
    if (!fault) return;
    this.#kernel.trace.note('fault', `will ${fault.does} ${message.subject} for ${process.name}`);
    if (fault.does !== 'lose') process.after(fault.delayMs, arrive);
  }
}

function matcherOf(pattern: string): Subscription['matches'] {
  if (!/[*>]/.test(pattern)) return (subject) => subject === pattern;
  const expression = new RegExp(
    `^${pattern.replaceAll('.', '\\.').replaceAll('*', '[^.]+').replace(/>$/, '.+')}$`,
  );
  return (subject) => expression.test(subject);
}
