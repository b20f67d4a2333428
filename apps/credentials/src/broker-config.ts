import { permissionsFor } from '@caulk/bus';
import { busClients, busNamespace } from '@caulk/contracts';

/** nats-server's configuration, which may be JSON. The port and the store are given as flags. */
export function brokerConfig(nodeName: string, passwordOf: (user: string) => string): string {
  const clients = busClients();
  const users = clients.map((client) => ({
    user: client.name,
    password: passwordOf(client.name),
    permissions: permissionsFor(busNamespace(nodeName), client, clients),
  }));
  return `${JSON.stringify({ authorization: { timeout: 10, users } }, null, 2)}\n`;
}
