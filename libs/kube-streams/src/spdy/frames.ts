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
export const MAX_CONTROL_FRAME_BYTES = 16 * 1024;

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
  readonly #header = Buffer.alloc(HEADER_BYTES);
  #headerBytes = 0;
  #remaining = 0;
  #control: Buffer | undefined;

  constructor(listener: FrameListener) {
    this.#listener = listener;
  }

  push(bytes: Buffer): void {
    for (let at = 0; at < bytes.length;) {
      if (this.#headerBytes < HEADER_BYTES) {
        const copied = bytes.copy(this.#header, this.#headerBytes, at);
        this.#headerBytes += copied;
        at += copied;
        if (this.#headerBytes < HEADER_BYTES) return;
        this.#begin();
        if (this.#remaining === 0) this.#take(EMPTY);
      } else {
        const piece = bytes.subarray(at, at + this.#remaining);
        at += piece.length;
        this.#take(piece);
      }
    }
  }

  #begin(): void {
    this.#remaining = this.#header.readUIntBE(5, 3);
    this.#control = undefined;
    const lead = this.#header.readUInt16BE(0);
    if (lead < 0x8000) return;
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
    const flags = this.#header.readUInt8(4);
    if (control) piece.copy(control, control.length - this.#remaining);
    this.#remaining -= piece.length;
    const complete = this.#remaining === 0;
    if (complete) {
      this.#headerBytes = 0;
      this.#control = undefined;
    }
    if (!control) {
      this.#listener.data(this.#header.readUInt32BE(0), piece, complete && (flags & FIN) !== 0);
    } else if (complete) {
      this.#listener.control(this.#header.readUInt16BE(2), flags, control);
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
