/** The kernel's limit, less its closing NUL. Node 20 cuts a longer path without a word. */
export const MAX_SOCKET_PATH_BYTES = 107;

export type Address = { path: string } | { host: string; port: number };

/** Reads `/path`, `unix:/path`, `unix:///path`, `host:port` or `tcp://host:port`. */
export function parseAddress(address: string): Address {
  const path = address.replace(/^unix:(\/\/)?/, '');
  if (path !== address || /^\.{0,2}\//.test(address)) {
    const bytes = Buffer.byteLength(path);
    if (bytes > MAX_SOCKET_PATH_BYTES) {
      throw new Error(
        `the socket path ${path} has ${bytes} bytes, and the limit is ${MAX_SOCKET_PATH_BYTES}: use a shorter directory or name`,
      );
    }
    return { path };
  }
  const [, bracketed, plain, port] =
    /^(?:tcp:\/\/)?(?:\[(.+)\]|([^:/]+)):(\d+)$/.exec(address) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || Number(port) > 65535) {
    throw new Error(`"${address}" is not an address: use /path/to/socket or host:port`);
  }
  return { host, port: Number(port) };
}

/** The address as grpc-js wants it. */
export function targetOf(address: Address): string {
  if ('path' in address) return `unix:${address.path.startsWith('/') ? '//' : ''}${address.path}`;
  return address.host.includes(':')
    ? `[${address.host}]:${address.port}`
    : `${address.host}:${address.port}`;
}
