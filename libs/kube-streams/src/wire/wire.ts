import type { Duplex } from 'node:stream';
import { ownSocket, Scope } from '@caulk/scope';
import { type Ending, ProtocolError, SHUTDOWN } from '../ending.js';
import { Watchdog } from '../watchdog.js';
import { borrowBuffer, returnBuffer } from './buffers.js';

const HIGH_WATER_BYTES = 256 * 1024;
/** What a queued write costs beside its bytes, so that tiny writes are bounded too. */
const WRITE_OVERHEAD_BYTES = 256;
/** The first nudge draws a reset from a dead peer's kernel, and the second one sees it. */
const NUDGE_MS = 500;
const PINGS_PER_DEADLINE = 4;

export const NOTHING = Buffer.alloc(0);

export interface WireOptions {
  /** A runtime may block for as long as its process does, so only a client has deadlines. */
  peer: 'client' | 'runtime';
  stallTimeoutMs: number;
  lingerMs: number;
}

export interface Probes {
  /** Asks for an answer. */
  ping(): void;
  /** Sends something that needs no answer. */
  nudge(): void;
}

/**
 * One connection, with a measured write queue and deadlines on its peer.
 * Bytes are lent for the length of a call, in both directions: whoever keeps them copies them.
 */
export abstract class Wire {
  /** A `ProtocolError` that it throws ends the wire. */
  onData: (bytes: Buffer) => void = () => undefined;
  /** The queue has room again. */
  onDrain: () => void = () => undefined;
  /** Some of the queue has been written. */
  onProgress: () => void = () => undefined;
  /** Called once. The socket may still take a last word; the listener must then `close`. */
  onEnd: (ending: Ending) => void = () => undefined;
  probes: Probes | undefined;
  /** Whether the peer may close with input still on its way. A nudge would draw a reset, and lose that. */
  mayCloseEarly = false;
  readonly closed: Promise<void>;

  protected readonly socket: Duplex;
  readonly #scope: Scope;
  readonly #isClient: boolean;
  readonly #stall: Watchdog;
  readonly #quiet: Watchdog;
  readonly #nudge: Watchdog;
  #closeDeadline: Watchdog | undefined;
  #backlogBytes = 0;
  #congested = false;
  #corked = false;
  #paused = false;
  #pausedAt = 0;
  #unansweredPings = 0;
  #ended = false;
  #deaf = false;

  constructor(owner: Scope, socket: Duplex, { peer, stallTimeoutMs, lingerMs }: WireOptions) {
    const scope = (this.#scope = owner.child('connection', peer));
    this.socket = ownSocket(scope, socket);
    this.closed = new Promise((resolve) => {
      if (socket.destroyed) resolve();
      else socket.once('close', () => resolve());
    });
    // None of these protocols goes on after the peer's half-close.
    socket.once('end', () => socket.destroy());
    const isClient = (this.#isClient = peer === 'client');
    const seconds = stallTimeoutMs / 1000;
    this.#stall = new Watchdog(scope, isClient ? stallTimeoutMs : 0, () => {
      this.end({ reason: 'client-stalled', message: `the client read nothing for ${seconds} s` });
    });
    this.#quiet = new Watchdog(scope, stallTimeoutMs / PINGS_PER_DEADLINE, () => {
      if (this.#paused || this.closing) return;
      this.#quiet.touch();
      if (this.#backlogBytes > 0) return;
      if (!isClient || ++this.#unansweredPings < PINGS_PER_DEADLINE) return this.probes?.ping();
      this.destroy();
      this.end({ reason: 'client-silent', message: `the client was silent for ${seconds} s` });
    });
    // A paused socket reads neither its peer's pings nor its close.
    this.#nudge = new Watchdog(scope, isClient ? NUDGE_MS : 0, () => {
      const mayNudge = !this.mayCloseEarly || performance.now() - this.#pausedAt > stallTimeoutMs;
      if (mayNudge && this.#backlogBytes === 0) this.probes?.nudge();
      this.#nudge.touch();
    });
    this.#quiet.touch();
    scope.defer(() => this.closed, 'orderly close');
    const keepOwnEnding = scope.onAbort(() => this.#shutDown(lingerMs));
    void this.closed.then(() => {
      keepOwnEnding();
      scope.end();
    });
  }

  /** Whether the source should pause until `onDrain`. */
  get congested(): boolean {
    return this.#congested;
  }

  get closing(): boolean {
    return this.#closeDeadline !== undefined || this.socket.destroyed;
  }

  send(prefix: Uint8Array, payload: Uint8Array = NOTHING, onWritten?: () => void): void {
    if (this.closing) return;
    const size = prefix.length + payload.length;
    const buffer = borrowBuffer(size);
    buffer.set(prefix);
    buffer.set(payload, prefix.length);
    const cost = buffer.length + WRITE_OVERHEAD_BYTES;
    if (this.#backlogBytes === 0) this.#stall.touch();
    this.#backlogBytes += cost;
    this.#congested ||= this.#backlogBytes >= HIGH_WATER_BYTES;
    this.#corkForThisTurn();
    this.transmit(buffer.subarray(0, size), (error) => {
      if (error) return;
      returnBuffer(buffer);
      onWritten?.();
      this.#written(cost);
    });
  }

  pause(): void {
    if (this.#paused || this.closing) return;
    this.#paused = true;
    this.#pausedAt = performance.now();
    this.setReading(false);
    this.#nudge.touch();
  }

  resume(): void {
    if (!this.#paused) return;
    this.#paused = false;
    this.#nudge.rest();
    this.heard();
    this.setReading(true);
  }

  /**
   * Flushes, half-closes a client, and reads on until the peer closes: an outright close would
   * answer its next ping with a reset, which throws away what it has not read yet. Gives up after
   * `timeoutMs` with no progress. A second call may shorten that.
   */
  close(timeoutMs: number): Promise<void> {
    // A Go server writes nothing more after a half-close, not even the Status that is awaited.
    if (!this.closing && this.#isClient) this.finish();
    this.#closeDeadline?.rest();
    this.#closeDeadline = new Watchdog(this.#scope, timeoutMs, () => this.destroy());
    this.#closeDeadline.touch();
    this.resume();
    return this.closed;
  }

  destroy(): void {
    this.socket.destroy();
  }

  /** Tells the listener why the wire is of no more use, unless it has been told. */
  end(ending: Ending): void {
    if (this.#ended) return;
    this.#ended = true;
    this.onEnd(ending);
  }

  /** Takes in what the peer sent. */
  receive(bytes: Buffer): void {
    this.heard();
    if (this.#deaf) return;
    try {
      this.onData(bytes);
    } catch (error) {
      this.#deaf = true;
      if (error instanceof ProtocolError) {
        this.end({ reason: 'protocol-error', message: error.message });
      } else {
        this.destroy();
        this.#scope.report(error);
      }
    }
  }

  protected heard(): void {
    this.#unansweredPings = 0;
    this.#quiet.touch();
  }

  protected abstract transmit(bytes: Buffer, done: (error?: Error | null) => void): void;
  protected abstract setReading(reading: boolean): void;
  protected abstract finish(): void;

  #written(cost: number): void {
    this.#backlogBytes -= cost;
    if (this.#backlogBytes === 0) this.#stall.rest();
    else this.#stall.touch();
    this.#closeDeadline?.touch();
    this.onProgress();
    if (!this.#congested || this.#backlogBytes > HIGH_WATER_BYTES / 2) return;
    this.#congested = false;
    // A slow reader is alive, though our ping waits behind its data.
    this.heard();
    this.onDrain();
  }

  /** The frames from one read leave in one write. */
  #corkForThisTurn(): void {
    if (this.#corked) return;
    this.#corked = true;
    this.socket.cork();
    process.nextTick(() => {
      this.#corked = false;
      this.socket.uncork();
    });
  }

  #shutDown(lingerMs: number): void {
    this.end(SHUTDOWN);
    if (this.socket.destroyed) return;
    void this.close(lingerMs);
    // The owner has aborted, so it can no longer hold the timer that its close waits on.
    const linger = Scope.root('linger');
    linger.after(lingerMs, () => this.destroy());
    void this.closed.then(() => linger.end());
  }
}
