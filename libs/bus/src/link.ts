import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { descriptorOf, messageOf, type Scope } from '@caulk/scope';
import {
  connect,
  ErrorCode,
  Events,
  type Msg,
  type NatsConnection,
  NatsError,
  type PublishOptions,
  type Status,
} from 'nats';
import { BusError, type BusNotice } from './errors.js';
import { Subjects } from './subjects.js';
import { closeUnfinishedDials } from './unfinished-dials.js';

const CONNECT_TIMEOUT_MS = 5_000;
const RECONNECT_WAIT_MS = 200;
const PING_INTERVAL_MS = 20_000;
export const FLUSH_TIMEOUT_MS = 5_000;
const LAST_FLUSH_MS = 500;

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
}

/** The one NATS connection under a bus. It reconnects for as long as its scope is open. */
export class Link extends EventEmitter<{ up: []; down: [] }> {
  readonly scope: Scope;
  readonly nats: NatsConnection;
  readonly name: string;
  readonly subjects: Subjects;
  readonly notice: (notice: BusNotice) => void;
  /** New at each reconnect, as whatever was in flight before it may be lost. */
  epoch = randomUUID();
  connected = true;

  constructor(scope: Scope, nats: NatsConnection, options: BusOptions) {
    super();
    this.setMaxListeners(0);
    this.scope = scope;
    this.nats = nats;
    this.name = options.name;
    this.subjects = new Subjects(options.namespace);
    this.notice = options.onNotice ?? (() => undefined);
    const { protocol } = nats as { protocol?: { transport?: { socket?: object } } };
    scope.defer(
      () => this.#close(),
      'socket',
      () => descriptorOf(protocol?.transport?.socket),
    );
    // Ends with the connection; as a task it would make the close wait for itself.
    this.#watchStatus().catch((error: unknown) => scope.report(error));
  }

  get maxPayload(): number {
    return this.nats.info?.max_payload ?? 0;
  }

  /** Never queues: the client would hold messages without bound while it is disconnected. */
  publish(subject: string, data?: Uint8Array, options?: PublishOptions): boolean {
    if (!this.connected) return false;
    this.nats.publish(subject, data, options);
    return true;
  }

  /** Each message is handled as it arrives, so nothing queues. A bad one is reported and dropped. */
  subscribe(scope: Scope, subject: string, onMessage: (message: Msg) => void): void {
    if (scope.aborted || this.nats.isClosed()) return;
    const subscription = this.nats.subscribe(subject, {
      callback: (error, message) => {
        if (error || scope.aborted) return;
        try {
          onMessage(message);
        } catch (failure) {
          const invalid = failure instanceof BusError && failure.code === 'invalid';
          if (invalid) this.notice({ kind: 'invalid', message: failure.message });
          else scope.report(failure);
        }
      },
    });
    scope.defer(() => subscription.unsubscribe(), 'subscription');
  }

  /** Resolves when the broker has taken in all that was sent before. */
  async flush(scope: Scope): Promise<void> {
    try {
      if (!this.connected) throw new Error('it is not connected');
      await scope.wait(this.nats.flush(), FLUSH_TIMEOUT_MS, 'it');
    } catch (error) {
      scope.throwIfAborted();
      throw new BusError('unavailable', `the broker does not answer: ${messageOf(error)}`);
    }
  }

  async #watchStatus(): Promise<void> {
    for await (const status of this.nats.status()) this.#onStatus(status);
  }

  #onStatus({ type, data, permissionContext }: Status): void {
    if (this.nats.isClosed()) return;
    if (type === Events.Disconnect) {
      this.connected = false;
      this.notice({ kind: 'disconnected', message: 'lost the broker, and is reconnecting' });
      this.emit('down');
    } else if (type === Events.Reconnect) {
      this.connected = true;
      this.epoch = randomUUID();
      this.notice({ kind: 'reconnected', message: 'has reconnected to the broker' });
      this.emit('up');
    } else if (type === Events.Error) {
      const what = permissionContext
        ? `${permissionContext.operation} on ${permissionContext.subject}`
        : 'the connection';
      const code = typeof data === 'string' ? data : JSON.stringify(data);
      this.notice({ kind: 'denied', message: `the broker refused ${what} (${code})` });
    }
  }

  async #close(): Promise<void> {
    if (this.connected) {
      // The last events should leave, but a frozen broker must not hold up the close.
      const giveUp = AbortSignal.timeout(LAST_FLUSH_MS);
      await new Promise<unknown>((resolve) => {
        giveUp.onabort = resolve;
        this.nats.flush().then(resolve, resolve);
      });
      giveUp.onabort = null;
    }
    this.connected = false;
    await this.nats.close();
  }
}

export async function openLink(scope: Scope, options: BusOptions): Promise<Link> {
  scope.throwIfAborted();
  const { server, ...credentials } = splitUrl(options);
  closeUnfinishedDials();
  let nats: NatsConnection;
  try {
    nats = await connect({
      servers: server,
      ...credentials,
      name: options.name,
      inboxPrefix: new Subjects(options.namespace).inbox(options.name),
      timeout: CONNECT_TIMEOUT_MS,
      maxReconnectAttempts: -1,
      reconnectTimeWait: RECONNECT_WAIT_MS,
      ignoreAuthErrorAbort: true,
      ignoreClusterUpdates: true,
      noAsyncTraces: true,
      pingInterval: PING_INTERVAL_MS,
    });
  } catch (error) {
    throw connectError(server, error);
  }
  const link = new Link(scope, nats, options);
  scope.throwIfAborted();
  return link;
}

function splitUrl({ url, user, password }: BusOptions): {
  server: string;
  user: string | undefined;
  pass: string | undefined;
  tls?: object;
} {
  const whole = url.includes('://') ? url : `nats://${url}`;
  const parsed = URL.canParse(whole) ? new URL(whole) : undefined;
  if (!parsed?.host || !['nats:', 'tls:'].includes(parsed.protocol)) {
    // The text is left out, as it may hold a password.
    throw new BusError(
      'invalid',
      "the broker's URL is not valid: write nats://USER:PASSWORD@HOST:PORT",
    );
  }
  return {
    server: parsed.host,
    user: user ?? (decodeURIComponent(parsed.username) || undefined),
    pass: password ?? (decodeURIComponent(parsed.password) || undefined),
    ...(parsed.protocol === 'tls:' && { tls: {} }),
  };
}

function connectError(server: string, cause: unknown): BusError {
  const refused: string = ErrorCode.AuthorizationViolation;
  if (cause instanceof NatsError && cause.code === refused) {
    const message = `the broker at ${server} refused the credentials: check the user and password`;
    return new BusError('denied', message, { cause });
  }
  const message = `no broker answers at ${server} (${messageOf(cause)})`;
  return new BusError('unavailable', message, { cause });
}
