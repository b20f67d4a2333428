const OFFSET = 0x811c9dc5;
const PRIME = 0x01000193;

/** The checksum of the kubelet's state files: FNV-1a over the data as Go's spew package prints it. */
export function fnv1a(text: string): number {
  const bytes = Buffer.from(text);
  let hash = OFFSET;
  for (let index = 0; index < bytes.length; index++) {
    hash = Math.imul(hash ^ (bytes[index] ?? 0), PRIME);
  }
  return hash >>> 0;
}
