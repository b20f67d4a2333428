import type { Duplex } from 'node:stream';
import type { Scope } from '@caulk/scope';
import type { WebSocket } from 'ws';
import { CLIENT_GONE } from '../ending.js';
import { Wire, type WireOptions } from './wire.js';

/** With any other code kubectl turns a success into exit 1. */
const NORMAL_CLOSURE = 1000;
const NO_CLOSE_FRAME = 1006;
const MAX_UNSENT_PONGS = 16;
/** The first byte of a frame that is a whole message (RFC 6455, section 5.2). */
const WHOLE_TEXT = 0x81;
const WHOLE_BINARY = 0x82;
const LENGTH_IN_2_BYTES = 126;
const LENGTH_IN_8_BYTES = 127;

/**
 * A wire on a WebSocket: each send is one message, and each message one `onData`. Messages are
 * framed here, as `ws` makes two writes of each. With no compression it queues nothing of its own.
 */
export class WebSocketWire extends Wire {
  readonly #webSocket: WebSocket;
  readonly #firstByte: number;
  #unsentPongs = 0;

  constructor(
    scope: Scope,
    socket: Duplex,
    webSocket: WebSocket,
    options: WireOptions & { binary: boolean },
  ) {
    super(scope, socket, options);
    this.#webSocket = webSocket;
    this.#firstByte = options.binary ? WHOLE_BINARY : WHOLE_TEXT;
    this.probes = { ping: () => webSocket.ping(), nudge: () => this.#pong() };
    webSocket.on('message', (message: Buffer) => {
      this.receive(message);
      // A close may follow in the same read, and `ws` answers that at once.
      this.flush();
    });
    webSocket.on('pong', () => this.heard());
    webSocket.on('ping', (payload) => {
      this.heard();
      this.#pong(payload);
    });
    webSocket.on('error', ({ message }) => this.end({ reason: 'protocol-error', message }));
    webSocket.on('close', (code) => {
      if (code === NO_CLOSE_FRAME) this.end(CLIENT_GONE);
      else this.end({ reason: 'client-closed', message: 'the client closed the stream' });
    });
  }

  protected get writable(): boolean {
    return this.#webSocket.readyState === this.#webSocket.OPEN;
  }

  protected frame(buffer: Buffer, at: number, size: number): number {
    buffer[at] = this.#firstByte;
    if (size < LENGTH_IN_2_BYTES) return buffer.writeUInt8(size, at + 1);
    if (size > 0xffff) {
      buffer[at + 1] = LENGTH_IN_8_BYTES;
      return buffer.writeBigUInt64BE(BigInt(size), at + 2);
    }
    buffer[at + 1] = LENGTH_IN_2_BYTES;
    buffer[at + 2] = size >> 8;
    buffer[at + 3] = size;
    return at + 4;
  }

  protected setReading(reading: boolean): void {
    if (reading) this.#webSocket.resume();
    else this.#webSocket.pause();
  }

  protected finish(): void {
    this.#webSocket.close(NORMAL_CLOSURE);
  }

  /** Bounded, for a client that pings and never reads. */
  #pong(payload?: Buffer): void {
    if (this.closing || this.#unsentPongs >= MAX_UNSENT_PONGS) return;
    this.#unsentPongs++;
    this.#webSocket.pong(payload, false, () => this.#unsentPongs--);
  }
}
