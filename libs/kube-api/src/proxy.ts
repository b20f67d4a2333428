import { BlockList, isIP } from 'node:net';

const DEFAULT_PORTS = new Map([
  ['http:', 80],
  ['https:', 443],
  ['socks5:', 1080],
  ['socks5h:', 1080],
]);

export interface Endpoint {
  /** An IPv6 address has no brackets. */
  host: string;
  port: number;
}

export function endpointOf({ hostname, port, protocol }: URL): Endpoint {
  return {
    host: hostname.replace(/^\[|\]$/g, ''),
    port: Number(port || DEFAULT_PORTS.get(protocol)),
  };
}

/** The error does not quote `text`, which may hold a password. */
export function parseProxy(text: string, setting: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.hostname && DEFAULT_PORTS.has(url.protocol)) return url;
  throw new Error(`${setting} must be an http://, https:// or socks5:// URL`);
}

/** By Go's rules, so that the kubelet's environment means the same here. */
export function proxyFromEnvironment(server: Endpoint, env: NodeJS.ProcessEnv): URL | undefined {
  const read = (name: string): string => [env[name], env[name.toLowerCase()]].find(Boolean) ?? '';
  const given = read('HTTPS_PROXY');
  if (!given || server.host === 'localhost') return undefined;
  const rules = ['127.0.0.0/8', '::1', ...read('NO_PROXY').toLowerCase().split(',')];
  if (rules.some((rule) => excludes(rule.trim(), server))) return undefined;
  return parseProxy(given.includes('://') ? given : `http://${given}`, 'HTTPS_PROXY');
}

function excludes(rule: string, { host, port }: Endpoint): boolean {
  if (rule === '*') return true;
  const [, network, prefix] = /^(.+)\/(\d+)$/.exec(rule) ?? [];
  if (network) return isWithin(host, network, Number(prefix));
  const [, bracketed, plain, onlyPort] = /^(?:\[(.+)\]|([^:]*)):(\d*)$/.exec(rule) ?? [];
  const name = bracketed ?? plain ?? rule;
  if (name === '' || (onlyPort && Number(onlyPort) !== port)) return false;
  if (isIP(name) || isIP(host)) return isWithin(host, name);
  // With a leading dot it names only what is below the domain.
  if (/^\*?\./.test(name)) return host.endsWith(name.replace('*', ''));
  return host === name || host.endsWith(`.${name}`);
}

function isWithin(address: string, network: string, prefix?: number): boolean {
  const family = isIP(network);
  const [type, bits] = family === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  if (family === 0 || family !== isIP(address) || (prefix ?? 0) > bits) return false;
  const list = new BlockList();
  list.addSubnet(network, prefix ?? bits, type);
  return list.check(address, type);
}
