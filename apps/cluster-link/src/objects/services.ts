import { isIPv6 } from 'node:net';
import { serviceVariables } from '@caulk/contracts';
import { type ApiObject, listAndWatch } from '@caulk/kube-api';
import { messageOf } from '@caulk/scope';
import type { Context } from '../context.js';
import { FirstList } from './first-list.js';

interface Port {
  name?: string | undefined;
  port: number;
  protocol?: string | undefined;
}

interface ApiService extends ApiObject {
  spec?: { clusterIP?: string; ports?: Port[] };
}

/** All that is kept of a Service, as a node holds every one in the cluster. */
export interface ServiceAddress {
  namespace: string;
  name: string;
  ip: string;
  ports: Port[];
}

function addressOf({ metadata, spec }: ApiService): ServiceAddress | undefined {
  const { clusterIP: ip = '', ports = [] } = spec ?? {};
  if (ip === '' || ip === 'None') return undefined;
  const { namespace = '', name } = metadata;
  const kept = ports.map(({ name, port, protocol }) => ({ name, port, protocol }));
  return { namespace, name, ip, ports: kept };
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
export function variablesFor(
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

export function answerServices({ api, bus, scope }: Context): void {
  const services = new Map<string, ServiceAddress>();
  const firstList = new FirstList();
  const take = (service: ApiService, deleted: boolean): void => {
    const address = deleted ? undefined : addressOf(service);
    if (address) services.set(service.metadata.uid, address);
    else services.delete(service.metadata.uid);
  };
  listAndWatch<ApiService>(scope, api, {
    path: '/api/v1/services',
    fieldSelector: '',
    onList: (listed) => {
      services.clear();
      for (const service of listed) take(service, false);
      firstList.arrived();
    },
    onChange: take,
    onHealth: firstList.noteHealth,
  });
  bus.handle(scope, serviceVariables, async (asked, call) => {
    await firstList.wait(call).catch((error: unknown) => {
      throw new Error(`cannot list the Services: ${messageOf(error)}`, { cause: error });
    });
    return { variables: variablesFor(services.values(), asked) };
  });
}
