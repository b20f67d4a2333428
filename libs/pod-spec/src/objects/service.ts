import { isIPv4 } from 'node:net';
import { labels } from '../fields/pod.js';
import { dnsLabel } from '../fields/rules.js';
import {
  boolean,
  defaultsTo,
  harmless,
  integer,
  list,
  object,
  oneOf,
  opaque,
  port,
  refused,
  required,
  type Rule,
  string,
} from '../fields/shape.js';
import { error, note, warning } from '../findings.js';
import { unique, uniqueIn } from '../validation/common.js';
import { NODE_PORTS } from './facts.js';
import type { Kind } from './kind.js';
import type { Service } from './types.js';

const MAX_PORTS = 100;
const WITHOUT_EFFECT = `allocateLoadBalancerNodePorts clusterIPs externalName healthCheckNodePort
  internalTrafficPolicy ipFamilies ipFamilyPolicy loadBalancerClass loadBalancerIP
  sessionAffinityConfig trafficDistribution`.split(/\s+/);

const ipv4: Rule<string> = (value) => (isIPv4(value) ? undefined : 'must be an IPv4 address');

const servicePort = object({
  appProtocol: harmless(string()),
  name: string(dnsLabel),
  nodePort: integer(NODE_PORTS.first, NODE_PORTS.last),
  port: required(integer(1, 65535)),
  protocol: defaultsTo(
    'TCP',
    refused('use TCP or UDP', oneOf('TCP', 'UDP', 'SCTP'), ['TCP', 'UDP']),
  ),
  targetPort: port,
});

export const SERVICE: Kind<Service & { spec: { ipFamilies?: unknown } }> = {
  apiVersion: 'v1',
  fields: {
    spec: required(
      object({
        ...Object.fromEntries(WITHOUT_EFFECT.map((name) => [name, harmless(opaque)])),
        clusterIP: string((value) => (value === 'None' ? undefined : ipv4(value))),
        externalIPs: list(string(ipv4)),
        externalTrafficPolicy: oneOf('Cluster', 'Local'),
        loadBalancerSourceRanges: refused(
          "limit the clients in the node's firewall",
          list(string()),
        ),
        ports: list(servicePort),
        publishNotReadyAddresses: boolean,
        selector: labels,
        sessionAffinity: defaultsTo('None', oneOf('None', 'ClientIP')),
        type: defaultsTo(
          'ClusterIP',
          oneOf('ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName'),
        ),
      }),
    ),
  },
  nameRule: dnsLabel,

  *finish({ spec }) {
    const { type, clusterIP, ports = [], ipFamilies } = spec;
    const path = ['spec', 'ports'];
    if (ports.length === 0 && clusterIP !== 'None')
      yield error(path, 'is required, unless clusterIP is None');
    if (ports.length > MAX_PORTS) yield error(path, `may have at most ${MAX_PORTS} entries`);
    if (clusterIP === 'None' && type !== 'ClusterIP')
      yield error(['spec', 'clusterIP'], `cannot be None for a ${type}`);
    if (Array.isArray(ipFamilies) && ipFamilies.includes('IPv6'))
      yield warning(['spec', 'ipFamilies'], 'the Service has only an IPv4 address');
    if (type === 'LoadBalancer')
      yield note(['spec', 'type'], 'there is no load balancer, so it is reached at its node ports');
    yield* uniqueIn(ports, 'name', path);
    for (const field of ['port', 'nodePort'] as const) {
      yield* unique(
        ports.map((each, index) => [
          each[field] === undefined ? undefined : `${each[field]}/${each.protocol}`,
          [...path, index, field],
        ]),
      );
    }
    for (const [index, each] of ports.entries()) {
      each.targetPort ||= each.port;
      if (ports.length > 1 && !each.name)
        yield error([...path, index, 'name'], 'is required where there are several ports');
      if (each.nodePort && type === 'ClusterIP')
        yield error([...path, index, 'nodePort'], 'needs type: NodePort');
    }
  },

  skip: ({ spec }) =>
    (spec.type as string) === 'ExternalName'
      ? warning(
          ['spec', 'type'],
          'this Service is skipped, as there is no name server to give an alias: use the external name itself',
        )
      : undefined,
};
