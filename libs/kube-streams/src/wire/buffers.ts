/** What Go copies at a time, so a runtime's frame is relayed as one. */
export const MAX_PAYLOAD_BYTES = 32 * 1024;

const POOLED_BYTES = MAX_PAYLOAD_BYTES + 8;
const SMALL_BYTES = 4 * 1024;
const MAX_SPARE = 32;

/** Without reuse a fast stream outruns the collector, and the process grows by tens of MB. */
const spare: Buffer[] = [];

export function borrowBuffer(size: number): Buffer {
  if (size < SMALL_BYTES || size > POOLED_BYTES) return Buffer.allocUnsafe(size);
  return spare.pop() ?? Buffer.allocUnsafeSlow(POOLED_BYTES);
}

export function returnBuffer(buffer: Buffer): void {
  if (buffer.length === POOLED_BYTES && spare.length < MAX_SPARE) spare.push(buffer);
}

/** `bytes` in pieces that each fit a pooled buffer. */
export function* pieces(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += MAX_PAYLOAD_BYTES) {
    yield bytes.subarray(at, at + MAX_PAYLOAD_BYTES);
  }
}
