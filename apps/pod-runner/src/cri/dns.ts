import { isIPv6 } from 'node:net';
import type { Pod } from '@caulk/pod-spec';
import type { DNSConfig } from '@caulk/proto/cri';
import type { NodeFacts } from '../pod/node-facts.js';

const MAX_SERVERS = 3;
const MAX_SEARCHES = 32;
const MAX_DOMAIN_LENGTH = 253;
const MAX_SEARCH_LINE_LENGTH = 2048;

/** An option replaces an earlier one of its name. */
function mergeOptions(options: string[]): string[] {
  return [...new Map(options.map((option) => [option.split(':')[0], option])).values()];
}

export function parseResolvConf(text: string): DNSConfig {
  const dns: DNSConfig = { servers: [], searches: [], options: [] };
  for (const line of text.split('\n')) {
    const [keyword, ...values] = line.trim().split(/\s+/);
    if (keyword === 'nameserver') dns.servers.push(...values.slice(0, 1));
    if (keyword === 'options') dns.options = mergeOptions([...dns.options, ...values]);
    if (keyword === 'search') {
      dns.searches = values.map((domain) => domain.replace(/\.$/, '')).filter(Boolean);
    }
  }
  return dns;
}

export function wantsClusterDns({ spec }: Pod): boolean {
  const { dnsPolicy = 'ClusterFirst', hostNetwork } = spec;
  return dnsPolicy === 'ClusterFirstWithHostNet' || (dnsPolicy === 'ClusterFirst' && !hostNetwork);
}

function byPolicy({ config, nodeIPs }: NodeFacts, pod: Pod, host: DNSConfig): DNSConfig {
  if (pod.spec.dnsPolicy === 'None') return { servers: [], searches: [], options: [] };
  if (wantsClusterDns(pod) && config.clusterDns.length > 0) {
    const domain = config.clusterDomain;
    const own = domain ? [`${pod.metadata.namespace}.svc.${domain}`, `svc.${domain}`, domain] : [];
    return {
      servers: config.clusterDns,
      searches: [...own, ...host.searches],
      options: ['ndots:5'],
    };
  }
  if (config.resolvConf !== '') return host;
  // Given nothing, the runtime would copy the node's file, which the operator has turned off.
  const servers = nodeIPs.map((ip) => (isIPv6(ip) ? '::1' : '127.0.0.1'));
  return { servers: servers.length > 0 ? servers : ['127.0.0.1'], searches: ['.'], options: [] };
}

/** `omitted` is what a resolver has no room for. */
export function podDns(
  node: NodeFacts,
  pod: Pod,
  host: DNSConfig,
): { dns: DNSConfig; omitted: string[] } {
  const base = byPolicy(node, pod, host);
  const { nameservers = [], searches: ownSearches = [], options = [] } = pod.spec.dnsConfig ?? {};
  const allServers = [...new Set([...base.servers, ...nameservers])];
  const allSearches = [...new Set([...base.searches, ...ownSearches])];
  const servers = allServers.slice(0, MAX_SERVERS);
  const searches = allSearches
    .slice(0, MAX_SEARCHES)
    .filter((domain) => domain.length <= MAX_DOMAIN_LENGTH);
  while (searches.join(' ').length > MAX_SEARCH_LINE_LENGTH) searches.pop();
  const ownOptions = options.map(({ name = '', value }) => (value ? `${name}:${value}` : name));
  return {
    dns: { servers, searches, options: mergeOptions([...base.options, ...ownOptions]) },
    omitted: [
      ...allServers.slice(MAX_SERVERS),
      ...allSearches.filter((domain) => !searches.includes(domain)),
    ],
  };
}
