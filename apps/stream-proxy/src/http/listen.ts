import type { Server } from 'node:net';
import { apiAddressOf, listenOn, type Service } from '@caulk/service';

function lacksIPv6(error: unknown): boolean {
  const { code } = ((error as Error).cause ?? {}) as Partial<NodeJS.ErrnoException>;
  return code === 'EAFNOSUPPORT' || code === 'EADDRNOTAVAIL';
}

/** Listens on the API's address, and resolves to the port. */
export function listenOnApiAddress(
  { scope, config }: Service,
  server: Server,
  port: number,
  portFlag: string,
): Promise<number> {
  const address = apiAddressOf(config);
  const listen = (host: string): Promise<number> =>
    listenOn(scope, server, { host, port }, { host: '--address', port: portFlag });
  // A Node's address may be IPv6, and to the kubelet 0.0.0.0 means both families if there are two.
  if (!config.kubeconfig || address !== '0.0.0.0') return listen(address);
  return listen('::').catch((error: unknown) => {
    if (!lacksIPv6(error)) throw error;
    return listen(address);
  });
}
