import { BusError, type BusErrorCode } from './errors.js';

/**
 * A reply is a few messages, each led by one of these bytes: `accepted` with the responder's
 * epoch, then either `error`, or any number of `page` and one `lastPage`.
 */
export const FRAME = { accepted: 0x61, page: 0x70, lastPage: 0x6c, error: 0x65 } as const;

export const PAGE_BYTES = 256 * 1024;
export const MAX_REPLY_BYTES = 256 * 1024 * 1024;

/** Lets the responder give up when the requester has. */
export const TIMEOUT_HEADER = 'Timeout-Ms';

const REMOTE_CODES: readonly BusErrorCode[] = ['unavailable', 'not-ready', 'timeout', 'invalid'];

export function frame(kind: number, body: Uint8Array | string): Buffer {
  return Buffer.concat([Buffer.of(kind), typeof body === 'string' ? Buffer.from(body) : body]);
}

export function errorFrame(code: BusErrorCode, message: string): Buffer {
  return frame(FRAME.error, `${code} ${message.slice(0, 16_384)}`);
}

export function errorOf(body: Buffer): BusError {
  const text = body.toString();
  const code = REMOTE_CODES.find((known) => text.startsWith(`${known} `)) ?? 'failed';
  return new BusError(code, text.slice(text.indexOf(' ') + 1));
}
