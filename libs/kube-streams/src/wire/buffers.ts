/** What Go copies at a time, so a runtime's frame is relayed as one. */
const MAX_PAYLOAD_BYTES = 32 * 1024;
/** The most that one read takes from a runtime. */
export const READ_BYTES = 4 * MAX_PAYLOAD_BYTES;

/** Room for the headers of the frames that carry a buffer's payload. */
const HEADROOM_BYTES = 256;
const SMALL_BYTES = 4 * 1024;
const FRAME_BYTES = MAX_PAYLOAD_BYTES + HEADROOM_BYTES;
export const MAX_POOLED_BYTES = READ_BYTES + HEADROOM_BYTES;
const MAX_SPARE_BYTES = 512 * 1024;

/** By size. Without reuse a fast stream outruns the collector, and the process grows by tens of MB. */
const spare = new Map<number, Buffer[]>([
  [FRAME_BYTES, []],
  [MAX_POOLED_BYTES, []],
]);

/** A buffer of at least `size` bytes. */
export function borrowBuffer(size: number): Buffer {
  if (size < SMALL_BYTES) return Buffer.allocUnsafe(2 * size);
  if (size > MAX_POOLED_BYTES) return Buffer.allocUnsafe(size);
  const pooledSize = size > FRAME_BYTES ? MAX_POOLED_BYTES : FRAME_BYTES;
  return spare.get(pooledSize)?.pop() ?? Buffer.allocUnsafeSlow(pooledSize);
}

export function returnBuffer(buffer: Buffer): void {
  const pool = spare.get(buffer.length);
  if (pool && pool.length * buffer.length < MAX_SPARE_BYTES) pool.push(buffer);
}

/** `bytes` in pieces that each fit a frame. */
export function pieces(bytes: Uint8Array): Uint8Array[] {
  const { length } = bytes;
  if (length <= MAX_PAYLOAD_BYTES) return length > 0 ? [bytes] : [];
  return Array.from({ length: Math.ceil(length / MAX_PAYLOAD_BYTES) }, (_, index) =>
    bytes.subarray(index * MAX_PAYLOAD_BYTES, (index + 1) * MAX_PAYLOAD_BYTES),
  );
}
