import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { messageOf, type Scope } from '@caulk/scope';

/**
 * Listens with a server that `scope` already owns, and returns the port.
 * `flags` name the settings to change when the address cannot be had.
 */
export async function listenOn(
  scope: Scope,
  server: Server,
  { host, port }: { host: string; port: number },
  flags: { host: string; port: string },
): Promise<number> {
  try {
    await once(server.listen({ host, port }), 'listening', { signal: scope.signal });
  } catch (cause) {
    scope.throwIfAborted();
    const mends: Partial<Record<string, string>> = {
      EADDRINUSE: `port ${port} on ${host} is in use: stop what holds it (a kubelet?), or set ${flags.port}`,
      EACCES: `this user may not listen on port ${port}: run as root, or set ${flags.port}`,
      EADDRNOTAVAIL: `this machine has no address ${host}: correct ${flags.host}`,
    };
    const message = mends[(cause as NodeJS.ErrnoException).code ?? ''];
    throw new Error(message ?? `cannot listen on ${host} port ${port}: ${messageOf(cause)}`, {
      cause,
    });
  }
  server.on('error', (error) => scope.report(error));
  return (server.address() as AddressInfo).port;
}
