import { isIPv6 } from 'node:net';

interface Port {
  name?: string | undefined;
  port: number;
  protocol?: string | undefined;
}

/** As much of a Service as its variables need. A node holds every one in its cluster. */
export interface ServiceAddress {
  namespace: string;
  name: string;
  ip: string;
  ports: Port[];
}

function variableName(name: string): string {
  return name.toUpperCase().replaceAll('-', '_');
}

function* variablesOf({ name, ip, ports }: ServiceAddress): Generator<[string, string]> {
  const prefix = variableName(name);
  yield [`${prefix}_SERVICE_HOST`, ip];
  for (const [index, { name: portName, port, protocol = 'TCP' }] of ports.entries()) {
    const scheme = protocol.toLowerCase();
    const url = `${scheme}://${isIPv6(ip) ? `[${ip}]` : ip}:${port}`;
    if (index === 0) {
      yield [`${prefix}_SERVICE_PORT`, String(port)];
      yield [`${prefix}_PORT`, url];
    }
    if (portName) yield [`${prefix}_SERVICE_PORT_${variableName(portName)}`, String(port)];
    const link = `${prefix}_PORT_${port}_${protocol}`;
    yield [link, url];
    yield [`${link}_PROTO`, scheme];
    yield [`${link}_PORT`, String(port)];
    yield [`${link}_ADDR`, ip];
  }
}

/** The API server's own Service is always there, unless the namespace has one of its name. */
export function serviceVariablesFor(
  services: Iterable<ServiceAddress>,
  { namespace, enableServiceLinks }: { namespace: string; enableServiceLinks: boolean },
): { name: string; value: string }[] {
  const chosen = new Map<string, ServiceAddress>();
  for (const service of services) {
    const isApi = service.namespace === 'default' && service.name === 'kubernetes';
    const isLinked = enableServiceLinks && service.namespace === namespace;
    if (isLinked || (isApi && !chosen.has(service.name))) chosen.set(service.name, service);
  }
  return [...chosen.values()]
    .flatMap((service) => [...variablesOf(service)])
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, value]) => ({ name, value }));
}
