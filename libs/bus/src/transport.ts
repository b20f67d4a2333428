import type { Socket } from 'node:net';
import type { Scope } from '@caulk/scope';

/** What carries a bus's messages. It may lose, repeat, delay and reorder them. */
export interface Transport {
  /** Connects, or throws a `BusError`. From then on it reconnects until `scope` closes it. */
  connect(scope: Scope, options: TransportOptions): Promise<TransportConnection>;
  /** Letters, digits and `-`, up to 36, and never the same twice. A random UUID by default. */
  uniqueId?(): string;
}

export interface TransportOptions {
  url: string;
  user?: string | undefined;
  password?: string | undefined;
  dial?: ((scope: Scope) => Promise<Socket>) | undefined;
  pingIntervalMs?: number | undefined;
  name: string;
  /** The prefix of the subjects on which this client may be answered. */
  inbox: string;
  /** `onDown` and `onUp` alternate, once `connect` has resolved. Subscriptions outlast them. */
  onDown: () => void;
  onUp: () => void;
  /** The broker has refused something. */
  onDenied: (message: string) => void;
}

export interface TransportConnection {
  /** The most bytes in one message. */
  readonly maxPayload: number;
  /** Not called while the connection is down. Nothing is delivered before it returns. */
  publish(subject: string, data: Uint8Array, request?: TransportRequest): void;
  /** In a pattern, `*` is one token and a last `>` is one or more. Returns what unsubscribes. */
  subscribe(pattern: string, onMessage: (message: TransportMessage) => void): () => void;
  /** Resolves when the broker has taken in all that was sent before. */
  flush(): Promise<void>;
  /** Absent if events cannot be kept. */
  readonly history?: TransportHistory;
}

export interface TransportRequest {
  /** The subject for the answer. */
  reply: string;
  /** Lets the responder give up when the requester has. */
  timeoutMs: number;
}

export interface TransportMessage {
  subject: string;
  data: Uint8Array;
  reply?: string | undefined;
  timeoutMs?: number | undefined;
  /** The broker's own answer, with no data, to a request that nobody subscribes to. */
  noResponders?: boolean;
}

export interface HistoryLimits {
  maxBytes: number;
  maxAgeMs: number;
}

export interface TransportHistory {
  /** From now on, keeps what is published to `pattern`. Safe to repeat. */
  keep(scope: Scope, stream: string, pattern: string, limits: HistoryLimits): Promise<void>;
  /** The kept messages, oldest first. */
  read(scope: Scope, stream: string, since: Date | undefined): Promise<Uint8Array[]>;
}
