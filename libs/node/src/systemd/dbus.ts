/** As much of the D-Bus wire format as it takes to talk to systemd and logind. */

const LITTLE_ENDIAN = 0x6c;
const METHOD_CALL = 1;
const FIXED_HEADER_BYTES = 16;
const MAX_MESSAGE_BYTES = 1024 * 1024;
const FIELD = { path: 1, interface: 2, member: 3, errorName: 4, destination: 6, signature: 8 };
const KINDS = new Map<number, Message['kind']>([
  [2, 'reply'],
  [3, 'error'],
  [4, 'signal'],
]);

export interface Message {
  kind: 'reply' | 'error' | 'signal' | 'other';
  /** The signal's or the error's name. */
  name: string;
  /** Set for one that was sent to this connection alone. */
  isAddressed: boolean;
  /** The leading values of the body that are text or numbers. A boolean is 0 or 1. */
  values: (string | number)[];
}

const alignUp = (offset: number, size: number): number => Math.ceil(offset / size) * size;

export class Writer {
  readonly bytes: number[] = [];

  align(size: number): this {
    while (this.bytes.length % size !== 0) this.bytes.push(0);
    return this;
  }

  uint32(value: number): this {
    return this.align(4).#integer(BigInt(value), 4);
  }

  string(value: string): this {
    const encoded = Buffer.from(value);
    this.uint32(encoded.length).bytes.push(...encoded, 0);
    return this;
  }

  signature(value: string): this {
    this.bytes.push(value.length, ...Buffer.from(value), 0);
    return this;
  }

  variant(value: string | bigint | boolean): this {
    if (typeof value === 'string') return this.signature('s').string(value);
    if (typeof value === 'boolean') return this.signature('b').uint32(Number(value));
    return this.signature('t').align(8).#integer(value, 8);
  }

  structs<T>(items: Iterable<T>, write: (item: T) => void): this {
    const lengthAt = this.uint32(0).bytes.length - 4;
    const start = this.align(8).bytes.length;
    for (const item of items) {
      this.align(8);
      write(item);
    }
    this.bytes.splice(lengthAt, 4, ...new Writer().uint32(this.bytes.length - start).bytes);
    return this;
  }

  #integer(value: bigint, size: number): this {
    for (let at = 0n; at < size; at++) this.bytes.push(Number((value >> (8n * at)) & 0xffn));
    return this;
  }
}

export interface Call {
  destination: string;
  path: string;
  interface: string;
  member: string;
  signature: string;
}

export function encodeCall(serial: number, call: Call, body: Writer): Buffer {
  const header = new Writer();
  header.bytes.push(LITTLE_ENDIAN, METHOD_CALL, 0, 1);
  header.uint32(body.bytes.length).uint32(serial);
  header.structs(Object.keys(call) as (keyof Call)[], (field) => {
    header.bytes.push(FIELD[field]);
    if (field === 'signature') header.signature('g').signature(call.signature);
    else header.signature(field === 'path' ? 'o' : 's').string(call[field]);
  });
  return Buffer.from([...header.align(8).bytes, ...body.bytes]);
}

/** The first message in `buffer` and its length, or undefined if it is not all there yet. */
export function decodeMessage(buffer: Buffer): [Message, number] | undefined {
  if (buffer.length < FIXED_HEADER_BYTES) return undefined;
  const uint32At = (offset: number): number =>
    buffer[0] === LITTLE_ENDIAN ? buffer.readUInt32LE(offset) : buffer.readUInt32BE(offset);
  const fieldsEnd = FIXED_HEADER_BYTES + uint32At(12);
  const length = alignUp(fieldsEnd, 8) + uint32At(4);
  if (length > MAX_MESSAGE_BYTES) throw new Error('a D-Bus message is larger than 1 MiB');
  if (buffer.length < length) return undefined;

  let at = FIXED_HEADER_BYTES;
  const read = (type: string): string | number => {
    if (type === 'v') return read(String(read('g')));
    if (type === 't') {
      at = alignUp(at, 8) + 8;
      const isLittle = buffer[0] === LITTLE_ENDIAN;
      return Number(isLittle ? buffer.readBigUInt64LE(at - 8) : buffer.readBigUInt64BE(at - 8));
    }
    let size: number;
    if (type === 'g') {
      size = buffer.readUInt8(at++);
    } else {
      at = alignUp(at, 4) + 4;
      size = uint32At(at - 4);
      if (type === 'u' || type === 'b') return size;
    }
    at += size + 1;
    return buffer.toString('utf8', at - size - 1, at - 1);
  };
  const fields = new Map<number, string>();
  for (; at < fieldsEnd; at = alignUp(at, 8)) {
    fields.set(buffer.readUInt8(at++), String(read('v')));
  }
  const types = /^[busov]*/.exec(fields.get(FIELD.signature) ?? '')?.[0] ?? '';
  const message: Message = {
    kind: KINDS.get(buffer.readUInt8(1)) ?? 'other',
    name: fields.get(FIELD.errorName) ?? fields.get(FIELD.member) ?? '',
    isAddressed: fields.has(FIELD.destination),
    values: types.split('').map(read),
  };
  return [message, length];
}
