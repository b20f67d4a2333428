// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- hpack.js ships no types, and an import cannot bring ambient ones to the projects that use this one
/// <reference path="./hpack.d.ts" />
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import type { Decompressor } from 'hpack.js';

const PREFACE_BYTES = 24;
const FRAME_HEADER_BYTES = 9;
/** HTTP/2's defaults, which the server behind does not raise. */
const MAX_FRAME_BYTES = 16_384;
const HEADER_TABLE_BYTES = 4_096;
const MAX_HEADER_BYTES = 65_536;

const HEADERS = 0x1;
const CONTINUATION = 0x9;
const END_STREAM = 0x1;
const END_HEADERS = 0x4;
const PADDED = 0x8;
const PRIORITY = 0x20;
const PRIORITY_BYTES = 5;

/**
 * grpc-go before 1.57 sends the socket's path as `:authority`, and Node resets such a stream.
 * This passes a connection through with that one header set to `localhost`.
 */
export function withLocalAuthority(socket: Socket): Duplex {
  const wrapped = new Duplex({
    allowHalfOpen: false,
    construct(done) {
      import('hpack.js').then(({ default: hpack }) => {
        const table = { maxSize: HEADER_TABLE_BYTES };
        relay(socket, wrapped, new AuthorityRewriter(hpack.decompressor.create({ table })));
        done();
      }, done);
    },
    read: () => void socket.resume(),
    write: (chunk: Buffer, _encoding, done) => void socket.write(chunk, done),
    final: (done) => void socket.end(done),
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  wrapped.on('error', () => undefined);
  socket.once('close', () => wrapped.destroy());
  return wrapped;
}

function relay(socket: Socket, wrapped: Duplex, rewriter: AuthorityRewriter): void {
  socket.on('data', (chunk: Buffer) => {
    let rewritten: Buffer;
    try {
      rewritten = rewriter.rewrite(chunk);
    } catch {
      // Whatever this peer speaks, it is not HTTP/2, so there is no way to tell it why.
      socket.destroy();
      return;
    }
    if (rewritten.length > 0 && !wrapped.push(rewritten)) socket.pause();
  });
}

interface HeaderBlock {
  stream: number;
  endStream: number;
  bytes: Buffer;
}

/** One for each connection, as HPACK keeps a table between header blocks. */
class AuthorityRewriter {
  readonly #decoder: Decompressor;
  #unread: Buffer = Buffer.of();
  #prefaceLeft = PREFACE_BYTES;
  #block: HeaderBlock | undefined;

  constructor(decoder: Decompressor) {
    this.#decoder = decoder;
    decoder.on('error', (error) => {
      throw error;
    });
  }

  rewrite(chunk: Buffer): Buffer {
    const preface = chunk.subarray(0, this.#prefaceLeft);
    this.#prefaceLeft -= preface.length;
    const output = [preface];
    let input = Buffer.concat([this.#unread, chunk.subarray(preface.length)]);
    while (input.length >= FRAME_HEADER_BYTES) {
      const length = input.readUIntBE(0, 3);
      if (length > MAX_FRAME_BYTES) throw new Error('a frame is too long');
      if (input.length < FRAME_HEADER_BYTES + length) break;
      output.push(...this.#rewriteFrame(input.subarray(0, FRAME_HEADER_BYTES + length)));
      input = input.subarray(FRAME_HEADER_BYTES + length);
    }
    this.#unread = input;
    return Buffer.concat(output);
  }

  #rewriteFrame(frame: Buffer): Buffer[] {
    const [type, flags, stream] = [frame.readUInt8(3), frame.readUInt8(4), frame.readUInt32BE(5)];
    const payload = frame.subarray(FRAME_HEADER_BYTES);
    let block = this.#block;
    if (block) {
      if (type !== CONTINUATION || stream !== block.stream) throw new Error('headers were cut off');
      block.bytes = Buffer.concat([block.bytes, payload]);
      if (block.bytes.length > MAX_HEADER_BYTES) throw new Error('the headers are too long');
    } else if (type === HEADERS) {
      // Padding and priority mean nothing to gRPC, and are dropped.
      const padding = flags & PADDED ? payload.readUInt8(0) : 0;
      const start = (flags & PADDED ? 1 : 0) + (flags & PRIORITY ? PRIORITY_BYTES : 0);
      if (start + padding > payload.length) throw new Error('the padding is too long');
      const bytes = payload.subarray(start, payload.length - padding);
      block = { stream, endStream: flags & END_STREAM, bytes };
    } else {
      return [frame];
    }
    this.#block = flags & END_HEADERS ? undefined : block;
    return this.#block ? [] : framesOf({ ...block, bytes: this.#rewriteBlock(block.bytes) });
  }

  /** Unindexed literals, so the server's own table stays empty and cannot fall out of step. */
  #rewriteBlock(bytes: Buffer): Buffer {
    if (bytes.length > 0) this.#decoder.write(bytes);
    this.#decoder.execute();
    let literals = '';
    for (let header = this.#decoder.read(); header; header = this.#decoder.read()) {
      const value = header.name === ':authority' ? 'localhost' : header.value;
      literals += `\0${literal(header.name)}${literal(value)}`;
      if (literals.length > MAX_HEADER_BYTES) throw new Error('the headers are too long');
    }
    return Buffer.from(literals, 'latin1');
  }
}

/** An HPACK string without Huffman coding: its length with a 7-bit prefix, then its bytes. */
function literal(text: string): string {
  if (text.length < 0x7f) return String.fromCharCode(text.length) + text;
  const length = [0x7f];
  let rest = text.length - 0x7f;
  for (; rest >= 0x80; rest >>= 7) length.push((rest & 0x7f) | 0x80);
  return String.fromCharCode(...length, rest) + text;
}

function framesOf({ stream, endStream, bytes }: HeaderBlock): Buffer[] {
  const parts: Buffer[] = [];
  for (let start = 0; start === 0 || start < bytes.length; start += MAX_FRAME_BYTES) {
    const fragment = bytes.subarray(start, start + MAX_FRAME_BYTES);
    const endHeaders = start + MAX_FRAME_BYTES >= bytes.length ? END_HEADERS : 0;
    const header = Buffer.alloc(FRAME_HEADER_BYTES);
    header.writeUIntBE(fragment.length, 0, 3);
    header.writeUInt8(start === 0 ? HEADERS : CONTINUATION, 3);
    header.writeUInt8(endHeaders | (start === 0 ? endStream : 0), 4);
    header.writeUInt32BE(stream, 5);
    parts.push(header, fragment);
  }
  return parts;
}
