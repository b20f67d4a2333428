import { constants, inflateRawSync } from 'node:zlib';
import { messageOf } from '@caulk/scope';
import { ProtocolError } from '../ending.js';
import { DICTIONARY, DICTIONARY_ID } from './dictionary.js';

const MAX_HEADER_BLOCK_BYTES = 16 * 1024;

const WINDOW_BYTES = 32 * 1024;
const HAS_DICTIONARY = 0x20;
const ZLIB_HEADER = Buffer.of(0x78, 0x01);
const STORED_HEADER_BYTES = 5;
const SYNC_FLUSH = Buffer.of(0, 0, 0, 0xff, 0xff);

export type Headers = ReadonlyMap<string, string>;

/** Writes one direction's header blocks. They are tiny, so they are stored, not compressed. */
export class HeaderWriter {
  #begun = false;

  write(headers: Record<string, string>): Buffer {
    const texts = Object.entries(headers).flat();
    const size = texts.reduce((sum, text) => sum + 4 + Buffer.byteLength(text), 4);
    const lead = this.#begun ? 0 : ZLIB_HEADER.length;
    const bytes = Buffer.allocUnsafe(lead + STORED_HEADER_BYTES + size + SYNC_FLUSH.length);
    if (!this.#begun) bytes.set(ZLIB_HEADER);
    this.#begun = true;
    let at = bytes.writeUInt8(0, lead);
    at = bytes.writeUInt16LE(size, at);
    at = bytes.writeUInt16LE(size ^ 0xffff, at);
    at = bytes.writeUInt32BE(texts.length / 2, at);
    for (const text of texts) {
      at = bytes.writeUInt32BE(Buffer.byteLength(text), at);
      at += bytes.write(text, at);
    }
    bytes.set(SYNC_FLUSH, at);
    return bytes;
  }
}

/**
 * Reads one direction's header blocks, which form one zlib stream. Each ends on a flush, so all
 * that carries over is the window. Passing that as a dictionary keeps this synchronous, with no
 * inflater to free.
 */
export class HeaderReader {
  #window: Buffer | undefined;

  read(compressed: Buffer): Headers {
    const start = this.#window ? 0 : zlibHeaderBytes(compressed);
    const window = this.#window ?? DICTIONARY;
    const block = inflate(compressed.subarray(start), window);
    this.#window = Buffer.concat([window, block]).subarray(-WINDOW_BYTES);
    return parseBlock(block);
  }
}

function zlibHeaderBytes(bytes: Buffer): number {
  const header = bytes.length < 6 ? 0 : bytes.readUInt16BE(0);
  if ((header & 0x0f00) !== 0x0800 || header % 31 !== 0) {
    throw new ProtocolError('a header block is not zlib');
  }
  if ((header & HAS_DICTIONARY) === 0) return 2;
  if (bytes.readUInt32BE(2) === DICTIONARY_ID) return 6;
  throw new ProtocolError("a header block does not use SPDY/3's dictionary");
}

function inflate(bytes: Buffer, dictionary: Buffer): Buffer {
  try {
    return inflateRawSync(bytes, {
      dictionary,
      chunkSize: 1024,
      finishFlush: constants.Z_SYNC_FLUSH,
      maxOutputLength: MAX_HEADER_BLOCK_BYTES,
    });
  } catch (error) {
    throw new ProtocolError(
      error instanceof RangeError
        ? `a header block inflates past the limit of ${MAX_HEADER_BLOCK_BYTES} bytes`
        : `a header block does not inflate: ${messageOf(error)}`,
    );
  }
}

function parseBlock(block: Buffer): Headers {
  let at = 0;
  const take = (length: number): Buffer => {
    if (at + length > block.length) throw new ProtocolError('a header block is cut short');
    return block.subarray(at, (at += length));
  };
  const text = (): string => take(take(4).readUInt32BE()).toString();
  const headers = new Map<string, string>();
  for (let left = take(4).readUInt32BE(); left > 0; left--) {
    const name = text();
    if (name !== name.toLowerCase() || headers.has(name)) {
      throw new ProtocolError('header names must be lower-case and unique');
    }
    headers.set(name, text());
  }
  return headers;
}
