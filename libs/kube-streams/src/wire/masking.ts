// The two functions of `bufferutil`, which `ws` uses if a bundle has this file under that name.
// Its own go byte by byte, which passes 18 MB a second when V8 does not optimise them.

const key = new Uint8Array(4);
const keyAsWord = new Int32Array(key.buffer);

/** XORs `bytes` in place with the four bytes of `mask`, over and over. */
export function unmask(bytes: Uint8Array, mask: Uint8Array): void {
  const { buffer, byteOffset, length } = bytes;
  // A view of words must start at a multiple of four.
  const start = Math.min(length, -byteOffset & 3);
  const count = (length - start) >>> 2;
  const xorByte = (at: number): void => {
    bytes[at] = (bytes[at] ?? 0) ^ (mask[at & 3] ?? 0);
  };
  for (let at = 0; at < start; at++) xorByte(at);
  for (let at = start + 4 * count; at < length; at++) xorByte(at);
  if (count === 0) return;
  for (let at = 0; at < 4; at++) key[at] = mask[(start + at) & 3] ?? 0;
  const word = keyAsWord[0] ?? 0;
  const words = new Int32Array(buffer, byteOffset + start, count);
  for (let at = 0; at < count; at++) words[at] = (words[at] ?? 0) ^ word;
}

export function mask(
  source: Uint8Array,
  maskBytes: Uint8Array,
  output: Uint8Array,
  offset: number,
  length: number,
): void {
  output.set(source.subarray(0, length), offset);
  unmask(output.subarray(offset, offset + length), maskBytes);
}
