import { ProtocolError } from '../ending.js';

export const FRAME = {
  synStream: 1,
  synReply: 2,
  reset: 3,
  ping: 6,
  goAway: 7,
  headers: 8,
} as const;

export const FIN = 1;
const MAX_CONTROL_FRAME_BYTES = 16 * 1024;

const HEADER_BYTES = 8;
const CONTROL_VERSION_3 = 0x8003;
const EMPTY = Buffer.alloc(0);

export interface FrameListener {
  control(type: number, flags: number, payload: Buffer): void;
  /** A data frame comes in as many pieces as it arrived in. `fin` is set on the last alone. */
  data(streamId: number, piece: Buffer, fin: boolean): void;
}

/** Splits bytes into frames. Data is passed through, so no data frame is ever held in memory. */
export class FrameParser {
  readonly #listener: FrameListener;
  /** The header's two words: a stream's id or a control frame's type, then flags and length. */
  #first = 0;
  #second = 0;
  #headerBytes = 0;
  #remaining = 0;
  #control: Buffer | undefined;

  constructor(listener: FrameListener) {
    this.#listener = listener;
  }

  push(bytes: Buffer): void {
    const { length } = bytes;
    for (let at = 0; at < length;) {
      if (this.#headerBytes < HEADER_BYTES) {
        // Eight bytes cost less by hand than through Buffer's checked methods.
        const byte = bytes[at++] ?? 0;
        if (this.#headerBytes++ < 4) this.#first = (this.#first << 8) | byte;
        else this.#second = (this.#second << 8) | byte;
        if (this.#headerBytes === HEADER_BYTES) this.#begin();
      } else {
        const end = Math.min(length, at + this.#remaining);
        this.#take(end - at === length ? bytes : bytes.subarray(at, end));
        at = end;
      }
    }
  }

  #begin(): void {
    this.#remaining = this.#second & 0xffffff;
    const lead = this.#first >>> 16;
    if (lead >= 0x8000) this.#beginControl(lead);
    if (this.#remaining === 0) this.#take(EMPTY);
  }

  #beginControl(lead: number): void {
    if (lead !== CONTROL_VERSION_3) {
      throw new ProtocolError(`a frame has SPDY version ${lead - 0x8000}, not 3`);
    }
    if (this.#remaining > MAX_CONTROL_FRAME_BYTES) {
      throw new ProtocolError(
        `a control frame has ${this.#remaining} bytes, and the limit is ${MAX_CONTROL_FRAME_BYTES}`,
      );
    }
    this.#control = Buffer.allocUnsafe(this.#remaining);
  }

  #take(piece: Buffer): void {
    const control = this.#control;
    const flags = this.#second >>> 24;
    if (control) piece.copy(control, control.length - this.#remaining);
    this.#remaining -= piece.length;
    const complete = this.#remaining === 0;
    if (complete) {
      this.#headerBytes = 0;
      this.#control = undefined;
    }
    if (!control) {
      this.#listener.data(this.#first, piece, complete && (flags & FIN) !== 0);
    } else if (complete) {
      this.#listener.control(this.#first & 0xffff, flags, control);
    }
  }
}

export function dataHeader(streamId: number, flags: number, length: number): Buffer {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeUInt32BE(streamId, 0);
  header.writeUInt8(flags, 4);
  header.writeUIntBE(length, 5, 3);
  return header;
}

/** Every control frame is some 32-bit words, and then perhaps more. */
export function controlFrame(type: number, words: number[], ...rest: Uint8Array[]): Buffer {
  const frame = Buffer.concat([Buffer.alloc(HEADER_BYTES + 4 * words.length), ...rest]);
  frame.writeUInt16BE(CONTROL_VERSION_3, 0);
  frame.writeUInt16BE(type, 2);
  frame.writeUIntBE(frame.length - HEADER_BYTES, 5, 3);
  words.forEach((word, index) => frame.writeUInt32BE(word, HEADER_BYTES + 4 * index));
  return frame;
}
