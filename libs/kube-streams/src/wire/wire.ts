import type { Duplex } from 'node:stream';
import { ownSocket, Scope } from '@caulk/scope';
import { type Ending, ProtocolError, SHUTDOWN } from '../ending.js';
import { Watchdog } from '../watchdog.js';
import { Batch } from './batch.js';
import { MAX_POOLED_BYTES } from './buffers.js';

const HIGH_WATER_BYTES = 256 * 1024;
/** What a queued write costs beside its bytes, so that tiny writes are bounded too. */
const WRITE_OVERHEAD_BYTES = 256;
/** The longest that `frame` puts before a message. */
const MAX_FRAMING_BYTES = 10;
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
  #batch: Batch | undefined;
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

  /** All that is sent in one turn of the event loop leaves in one write, if it fits. */
  send(prefix: Uint8Array, payload: Uint8Array = NOTHING, onWritten?: () => void): void {
    if (this.closing) return;
    const size = prefix.length + payload.length;
    const batch = this.#batchFor(MAX_FRAMING_BYTES + size);
    const { buffer } = batch;
    const at = this.frame(buffer, batch.length, size);
    buffer.set(prefix, at);
    buffer.set(payload, at + prefix.length);
    batch.length = at + size;
    if (onWritten) batch.onWritten.push(onWritten);
    this.#congested ||= this.#backlogBytes >= HIGH_WATER_BYTES;
  }

  /** Writes what has been sent, without waiting for the end of the turn. */
  readonly flush = (): void => {
    const batch = this.#batch;
    if (!batch) return;
    this.#batch = undefined;
    if (!this.writable) return;
    this.socket.write(batch.buffer.subarray(0, batch.length), (error) => {
      if (error) return;
      batch.written();
      this.#written(batch.buffer.length + WRITE_OVERHEAD_BYTES);
    });
  };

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
    if (!this.closing && this.#isClient) {
      this.socket.cork();
      this.flush();
      this.finish();
      this.socket.uncork();
    }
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

  protected abstract get writable(): boolean;
  /** Puts what precedes a message of `size` bytes at `at`, and returns where the message goes. */
  protected abstract frame(buffer: Buffer, at: number, size: number): number;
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

  /** The batch, with room for `size` more bytes. Its whole buffer counts as backlog. */
  #batchFor(size: number): Batch {
    const open = this.#batch;
    if (open && open.length + size <= MAX_POOLED_BYTES) {
      this.#backlogBytes += open.reserve(size);
      return open;
    }
    if (open) this.flush();
    else process.nextTick(this.flush);
    if (this.#backlogBytes === 0) this.#stall.touch();
    const batch = (this.#batch = new Batch(size));
    this.#backlogBytes += batch.buffer.length + WRITE_OVERHEAD_BYTES;
    return batch;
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
