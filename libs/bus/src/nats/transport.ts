import { descriptorOf, messageOf, type Scope } from '@caulk/scope';
import {
  connect,
  ErrorCode,
  Events,
  headers,
  type NatsConnection,
  NatsError,
  type Status,
} from 'nats';
import { BusError } from '../errors.js';
import type {
  Transport,
  TransportConnection,
  TransportMessage,
  TransportOptions,
  TransportRequest,
} from '../transport.js';
import { JetStreamHistory } from './history.js';
import { closeUnfinishedDials } from './unfinished-dials.js';

const CONNECT_TIMEOUT_MS = 5_000;
const RECONNECT_WAIT_MS = 200;
const PING_INTERVAL_MS = 20_000;
const LAST_FLUSH_MS = 500;
const NO_RESPONDERS = 503;
const TIMEOUT_HEADER = 'Timeout-Ms';

export const natsTransport: Transport = {
  async connect(scope, options) {
    const { server, ...credentials } = splitUrl(options);
    const { dial } = options;
    closeUnfinishedDials();
    let nats: NatsConnection;
    try {
      nats = await connect({
        servers: server,
        ...credentials,
        ...(dial && { ownDial: () => dial(scope) }),
        name: options.name,
        inboxPrefix: options.inbox,
        timeout: CONNECT_TIMEOUT_MS,
        maxReconnectAttempts: -1,
        reconnectTimeWait: RECONNECT_WAIT_MS,
        ignoreAuthErrorAbort: true,
        ignoreClusterUpdates: true,
        noAsyncTraces: true,
        pingInterval: options.pingIntervalMs ?? PING_INTERVAL_MS,
      });
    } catch (error) {
      throw connectError(server, error);
    }
    return new Connection(scope, nats, options);
  },
};

class Connection implements TransportConnection {
  readonly history: JetStreamHistory;
  readonly #nats: NatsConnection;
  readonly #options: TransportOptions;
  #up = true;

  constructor(scope: Scope, nats: NatsConnection, options: TransportOptions) {
    this.history = new JetStreamHistory(nats, options.inbox);
    this.#nats = nats;
    this.#options = options;
    const { protocol } = nats as { protocol?: { transport?: { socket?: object } } };
    scope.defer(
      () => this.#close(scope),
      'socket',
      () => descriptorOf(protocol?.transport?.socket),
    );
    // Ends with the connection; as a task it would make the close wait for itself.
    this.#watchStatus().catch((error: unknown) => scope.report(error));
  }

  get maxPayload(): number {
    return this.#nats.info?.max_payload ?? 0;
  }

  publish(subject: string, data: Uint8Array, request?: TransportRequest): void {
    if (!request) return this.#nats.publish(subject, data);
    const header = headers();
    header.set(TIMEOUT_HEADER, String(request.timeoutMs));
    this.#nats.publish(subject, data, { reply: request.reply, headers: header });
  }

  subscribe(pattern: string, onMessage: (message: TransportMessage) => void): () => void {
    const subscription = this.#nats.subscribe(pattern, {
      callback: (error, message) => {
        if (error) return;
        const { subject, data, reply, headers: header } = message;
        const timeoutMs = Number(header?.get(TIMEOUT_HEADER)) || undefined;
        const noResponders = header?.code === NO_RESPONDERS;
        onMessage({ subject, data, reply, timeoutMs, noResponders });
      },
    });
    return () => subscription.unsubscribe();
  }

  flush(): Promise<void> {
    return this.#nats.flush();
  }

  async #watchStatus(): Promise<void> {
    for await (const status of this.#nats.status()) this.#onStatus(status);
  }

  #onStatus({ type, data, permissionContext }: Status): void {
    if (this.#nats.isClosed()) return;
    if (type === Events.Disconnect) {
      this.#up = false;
      this.#options.onDown();
    } else if (type === Events.Reconnect) {
      this.#up = true;
      this.#options.onUp();
    } else if (type === Events.Error) {
      const what = permissionContext
        ? `${permissionContext.operation} on ${permissionContext.subject}`
        : 'the connection';
      const code = typeof data === 'string' ? data : JSON.stringify(data);
      this.#options.onDenied(`the broker refused ${what} (${code})`);
    }
  }

  async #close({ clock }: Scope): Promise<void> {
    if (this.#up) {
      // The last events should leave, but a frozen broker must not hold up the close.
      let stopTimer = (): void => undefined;
      await new Promise<void>((resolve) => {
        stopTimer = clock.startTimer(LAST_FLUSH_MS, resolve);
        this.#nats.flush().then(resolve, () => resolve());
      });
      stopTimer();
    }
    await this.#nats.close();
  }
}

function splitUrl({ url, user, password }: TransportOptions): {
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
