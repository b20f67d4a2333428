import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { messageOf, type Scope } from '@caulk/scope';
import { BusError, type BusNotice } from './errors.js';
import { natsTransport } from './nats/transport.js';
import { Subjects } from './subjects.js';
import type {
  Transport,
  TransportConnection,
  TransportMessage,
  TransportRequest,
  TransportOptions,
} from './transport.js';

const FLUSH_TIMEOUT_MS = 5_000;
const MIN_PAYLOAD_BYTES = 512;

export interface BusOptions {
  /** Such as `nats://127.0.0.1:4222`. Credentials may be in it. */
  url: string;
  user?: string | undefined;
  password?: string | undefined;
  /** This service's name: the `owner` of what it publishes, answers and shares. */
  name: string;
  /** The first tokens of every subject. Buses hear each other only within one namespace. */
  namespace: readonly string[];
  onNotice?: (notice: BusNotice) => void;
  /** Opens each connection, in place of a plain dial of `url`. The broker's greeting must be unread. */
  dial?: TransportOptions['dial'];
  /** A broker that misses two pings counts as away. 20 s by default. */
  pingIntervalMs?: number | undefined;
  /** NATS by default. */
  transport?: Transport | undefined;
}

/** The one connection under a bus. It reconnects for as long as its scope is open. */
export class Link extends EventEmitter<{ up: []; down: [] }> {
  readonly scope: Scope;
  readonly connection: TransportConnection;
  readonly name: string;
  readonly subjects: Subjects;
  readonly notice: (notice: BusNotice) => void;
  readonly uniqueId: () => string;
  /** New at each reconnect, as whatever was in flight before it may be lost. */
  epoch: string;
  connected = true;
  #closed = false;

  static async open(scope: Scope, options: BusOptions): Promise<Link> {
    scope.throwIfAborted();
    const { url, user, password, name, transport = natsTransport } = options;
    let link: Link | undefined = undefined;
    const connection = await transport.connect(scope, {
      url,
      user,
      password,
      dial: options.dial,
      pingIntervalMs: options.pingIntervalMs,
      name,
      inbox: new Subjects(options.namespace).inbox(name),
      onDown: () => link && link.#onDown(),
      onUp: () => link && link.#onUp(),
      onDenied: (message) => options.onNotice?.({ kind: 'denied', message }),
    });
    scope.throwIfAborted();
    if (connection.maxPayload < MIN_PAYLOAD_BYTES) {
      const message = `the broker's max_payload is ${connection.maxPayload} bytes: raise it to ${MIN_PAYLOAD_BYTES} or more`;
      throw new BusError('invalid', message);
    }
    link = new Link(scope, connection, options);
    return link;
  }

  private constructor(scope: Scope, connection: TransportConnection, options: BusOptions) {
    super();
    this.setMaxListeners(0);
    this.scope = scope;
    this.connection = connection;
    this.name = options.name;
    this.subjects = new Subjects(options.namespace);
    this.notice = options.onNotice ?? (() => undefined);
    this.uniqueId = () => options.transport?.uniqueId?.() ?? randomUUID();
    this.epoch = this.uniqueId();
    scope.defer(() => {
      this.#closed = true;
      this.connected = false;
    });
  }

  /** Never below the least that frames need, even if the broker comes back with less. */
  get maxPayload(): number {
    return Math.max(this.connection.maxPayload, MIN_PAYLOAD_BYTES);
  }

  /** Never queues: the client would hold messages without bound while it is disconnected. */
  publish(subject: string, data: Uint8Array = Buffer.of(), request?: TransportRequest): boolean {
    if (!this.connected || data.length > this.connection.maxPayload) return false;
    this.connection.publish(subject, data, request);
    return true;
  }

  /** Each message is handled as it arrives, so nothing queues. A bad one is reported and dropped. */
  subscribe(scope: Scope, subject: string, onMessage: (message: TransportMessage) => void): void {
    if (scope.aborted || this.#closed) return;
    const unsubscribe = this.connection.subscribe(subject, (message) => {
      if (!scope.aborted) this.guard(scope, () => onMessage(message));
    });
    scope.defer(unsubscribe, 'subscription');
  }

  /** Makes a notice of a message that `read` finds invalid. */
  guard(scope: Scope, read: () => void): void {
    try {
      read();
    } catch (failure) {
      const invalid = failure instanceof BusError && failure.code === 'invalid';
      if (invalid) this.notice({ kind: 'invalid', message: failure.message });
      else scope.report(failure);
    }
  }

  /** Resolves when the broker has taken in all that was sent before. */
  async flush(scope: Scope): Promise<void> {
    try {
      if (!this.connected) throw new Error('it is not connected');
      await scope.wait(this.connection.flush(), FLUSH_TIMEOUT_MS, 'it');
    } catch (error) {
      scope.throwIfAborted();
      throw new BusError('unavailable', `the broker does not answer: ${messageOf(error)}`);
    }
  }

  #onDown(): void {
    if (this.#closed) return;
    this.connected = false;
    this.notice({ kind: 'disconnected', message: 'lost the broker, and is reconnecting' });
    this.emit('down');
  }

  #onUp(): void {
    if (this.#closed) return;
    this.connected = true;
    this.epoch = this.uniqueId();
    this.notice({ kind: 'reconnected', message: 'has reconnected to the broker' });
    this.emit('up');
  }
}
