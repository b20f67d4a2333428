import { BusError, type BusErrorCode } from './errors.js';

/**
 * A reply is a few messages, each led by one of these bytes: `accepted` with the responder's
 * epoch, and then `error`, `whole` or several of `page`. A snapshot that fits one message needs
 * no `accepted`. A request is its bare body, or pages.
 */
export const FRAME = { accepted: 0x61, whole: 0x6c, error: 0x65, page: 0x01 } as const;

const MAX_ERROR_BYTES = 16_384;
const REMOTE_CODES: readonly BusErrorCode[] = ['unavailable', 'not-ready', 'timeout', 'invalid'];

export function frame(kind: number, ...parts: (Uint8Array | string)[]): Buffer {
  const bytes = parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part));
  return Buffer.concat([Buffer.of(kind), ...bytes]);
}

export function bodyOf(framed: Uint8Array): Buffer {
  return Buffer.from(framed.buffer, framed.byteOffset, framed.byteLength).subarray(1);
}

export function errorFrame(code: BusErrorCode, message: string, maxPayload: number): Buffer {
  const whole = frame(FRAME.error, `${code} ${message.slice(0, MAX_ERROR_BYTES)}`);
  return whole.subarray(0, Math.min(maxPayload, MAX_ERROR_BYTES));
}

export function errorOf(body: Buffer): BusError {
  const text = body.toString();
  const code = REMOTE_CODES.find((known) => text.startsWith(`${known} `)) ?? 'failed';
  return new BusError(code, text.slice(text.indexOf(' ') + 1));
}
