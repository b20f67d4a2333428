import { messageOf } from '@caulk/scope';
import type { Schema } from './definitions.js';
import { BusError } from './errors.js';

const MAX_CAUSE_LENGTH = 500;

export function encode(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value ?? null));
}

export function decode<T>(schema: Schema<T>, bytes: Uint8Array, what: string): T {
  return check(what, () => {
    const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString();
    return schema.parse(JSON.parse(text));
  });
}

/** Whatever `parse` throws becomes the error `invalid`. */
export function check<T>(what: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    const cause = messageOf(error).replace(/\s+/g, ' ').slice(0, MAX_CAUSE_LENGTH);
    throw new BusError('invalid', `${what} failed its schema: ${cause}`, { cause: error });
  }
}
