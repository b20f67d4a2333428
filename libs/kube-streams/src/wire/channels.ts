import { ProtocolError } from '../ending.js';
import { pieces } from './buffers.js';
import { NOTHING, type Wire } from './wire.js';

const DIGIT_ZERO = 0x30;
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

export interface ChannelMessage {
  channel: number;
  payload: Buffer;
}

/** Undefined for an empty message, which names no channel. */
export function decodeMessage(message: Buffer, base64: boolean): ChannelMessage | undefined {
  const first = message[0];
  if (first === undefined) return undefined;
  if (!base64) return { channel: first, payload: message.subarray(1) };
  const text = message.toString('latin1', 1).replace(/[\r\n]/g, '');
  // Node's decoder skips what it does not know, which would change the client's input silently.
  if (text.length % 4 !== 0 || !BASE64.test(text)) {
    throw new ProtocolError('a message is not padded base64');
  }
  return { channel: first - DIGIT_ZERO, payload: Buffer.from(text, 'base64') };
}

/** Numbered channels over the messages of one WebSocket. */
export class Channels {
  readonly #wire: Wire;
  readonly #base64: boolean;
  readonly #prefix = new Uint8Array(1);

  constructor(wire: Wire, protocol: string, onMessage: (message: ChannelMessage) => void) {
    this.#wire = wire;
    this.#base64 = protocol.includes('base64');
    wire.onData = (bytes) => {
      const message = decodeMessage(bytes, this.#base64);
      if (message) onMessage(message);
    };
  }

  write(channel: number, bytes: Uint8Array): void {
    for (const piece of pieces(bytes)) this.send(channel, piece);
  }

  /** Exactly one message. */
  send(channel: number, payload: Uint8Array = NOTHING): void {
    this.#prefix[0] = this.#base64 ? DIGIT_ZERO + channel : channel;
    this.#wire.send(
      this.#prefix,
      this.#base64 ? Buffer.from(Buffer.from(payload).toString('base64'), 'latin1') : payload,
    );
  }
}
