import type { Duplex } from 'node:stream';
import type { Scope } from '@caulk/scope';
import type { WebSocket } from 'ws';
import { CLIENT_GONE } from '../ending.js';
import { Wire, type WireOptions } from './wire.js';

/** With any other code kubectl turns a success into exit 1. */
const NORMAL_CLOSURE = 1000;
const NO_CLOSE_FRAME = 1006;
const MAX_UNSENT_PONGS = 16;

/** A wire on a WebSocket: each send is one message, and each message one `onData`. */
export class WebSocketWire extends Wire {
  readonly #webSocket: WebSocket;
  readonly #sendOptions: { binary: boolean };
  #unsentPongs = 0;

  constructor(
    scope: Scope,
    socket: Duplex,
    webSocket: WebSocket,
    options: WireOptions & { binary: boolean },
  ) {
    super(scope, socket, options);
    this.#webSocket = webSocket;
    this.#sendOptions = { binary: options.binary };
    this.probes = { ping: () => webSocket.ping(), nudge: () => this.#pong() };
    webSocket.on('message', (message: Buffer) => this.receive(message));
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

  protected transmit(bytes: Buffer, done: (error?: Error) => void): void {
    this.#webSocket.send(bytes, this.#sendOptions, done);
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
