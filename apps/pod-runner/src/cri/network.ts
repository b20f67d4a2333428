import { isIPv6 } from 'node:net';
import { type Pod, workloadOf } from '@caulk/pod-spec';
import { type PortMapping, Protocol } from '@caulk/proto/cri';

const MAX_HOSTNAME_LENGTH = 63;
const MAX_KERNEL_HOSTNAME_LENGTH = 64;

const PROTOCOLS = new Map([
  ['UDP', Protocol.UDP],
  ['SCTP', Protocol.SCTP],
]);

const LOOPBACK_ENTRIES = [
  '127.0.0.1\tlocalhost',
  '::1\tlocalhost ip6-localhost ip6-loopback',
  'fe00::0\tip6-localnet',
  'fe00::0\tip6-mcastprefix',
  'fe00::1\tip6-allnodes',
  'fe00::2\tip6-allrouters',
];

/** That of the Services' names on a node with no cluster, unless it is given another. */
export const DEFAULT_DOMAIN = 'cluster.local';

const NAMES_BEGIN = '# Services of the manifest directory.\n';
const NAMES_END = '# End of the Services.\n';

function namesOf(pod: Pod, givenDomain: string): { short: string; full?: string } {
  const { metadata, spec } = pod;
  const clusterDomain = givenDomain || (workloadOf(pod) ? DEFAULT_DOMAIN : '');
  const short = (spec.hostnameOverride ?? spec.hostname ?? metadata.name)
    .slice(0, MAX_HOSTNAME_LENGTH)
    .replace(/[-.]+$/, '');
  if (!spec.subdomain || spec.hostnameOverride) return { short };
  return { short, full: `${short}.${spec.subdomain}.${metadata.namespace}.svc.${clusterDomain}` };
}

/** Empty for a host-network pod, which has the node's. */
export function kernelHostname(pod: Pod, clusterDomain: string): string {
  if (pod.spec.hostNetwork) return '';
  const { short, full } = namesOf(pod, clusterDomain);
  if (!full || !pod.spec.setHostnameAsFQDN) return short;
  if (full.length <= MAX_KERNEL_HOSTNAME_LENGTH) return full;
  throw new Error(
    `the host name ${full} is longer than ${MAX_KERNEL_HOSTNAME_LENGTH} characters: shorten it, or turn setHostnameAsFQDN off`,
  );
}

function aliasEntries({ spec: { hostAliases = [] } }: Pod): string {
  if (hostAliases.length === 0) return '';
  const lines = hostAliases.map(({ ip, hostnames = [] }) => `${ip}\t${hostnames.join('\t')}\n`);
  return `\n# Entries added by HostAliases.\n${lines.join('')}`;
}

export function podHostsFile(pod: Pod, podIPs: readonly string[], clusterDomain: string): string {
  const { short, full } = namesOf(pod, clusterDomain);
  const own = podIPs.map((ip) => [ip, ...(full ? [full] : []), short].join('\t'));
  const lines = ['# Kubernetes-managed hosts file.', ...LOOPBACK_ENTRIES, ...own];
  return `${lines.join('\n')}\n${aliasEntries(pod)}`;
}

export function hostNetworkHostsFile(pod: Pod, nodeFile: string): string {
  return `# Kubernetes-managed hosts file (host network).\n${nodeFile}${aliasEntries(pod)}`;
}

/** A hosts file, cut around the lines that name Services. */
export function splitHostsFile(text: string): { before: string; names: string; after: string } {
  const begin = text.indexOf(NAMES_BEGIN);
  const end = text.indexOf(NAMES_END, begin);
  if (begin < 0 || end < 0) return { before: text, names: '', after: '' };
  const names = text.slice(begin + NAMES_BEGIN.length, end);
  return { before: text.slice(0, begin), names, after: text.slice(end + NAMES_END.length) };
}

/** All other lines stay, as a container may have added some. */
export function withServiceNames(text: string, names: string): string {
  const { before, after } = splitHostsFile(text);
  if (names === '') return before + after;
  return `${before}${before.endsWith('\n') ? '' : '\n'}${NAMES_BEGIN}${names}${NAMES_END}${after}`;
}

/** One address of each family, with the family of the node's first address first. */
export function sortPodIPs(podIPs: readonly string[], nodeIPs: readonly string[]): string[] {
  const v6First = isIPv6(nodeIPs[0] ?? '');
  return [v6First, !v6First].flatMap((v6) => podIPs.find((ip) => isIPv6(ip) === v6) ?? []);
}

export function portMappings({ spec }: Pod): PortMapping[] {
  return spec.containers
    .flatMap(({ ports = [] }) => ports)
    .map(({ protocol = 'TCP', containerPort, hostPort = 0, hostIP = '' }) => ({
      protocol: PROTOCOLS.get(protocol) ?? Protocol.TCP,
      containerPort,
      hostPort,
      hostIp: hostIP,
    }));
}
