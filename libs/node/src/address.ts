import { isIP } from 'node:net';
import { join } from 'node:path';
import type { Env } from '@caulk/env';
import type { Config } from '@caulk/service';

const REFRESH_MS = 10_000;
const NOT_ROUTABLE = /^(127\.|169\.254\.|::1$|fe[89ab].:)/i;
/** These come and go with containers, so none of them is the node's own. */
const CONTAINER_INTERFACE = /^(cni|docker|br-|veth|flannel|cali|cilium|lxc|virbr|podman|kube-)/;

export interface Network {
  /** Each interface's addresses, in the kernel's order. */
  addresses: ReadonlyMap<string, readonly string[]>;
  /** The interfaces that have a default route, best first. */
  defaultRoutes: Record<4 | 6, readonly string[]>;
  /** The text of `/etc/hosts`. */
  hosts?: string;
}

/** Reads `/proc/net/route` (4) or `/proc/net/ipv6_route` (6). */
export function parseDefaultRoutes(family: 4 | 6, table: string): string[] {
  const rows = table.split('\n').map((line) => line.trim().split(/\s+/));
  const routes =
    family === 4
      ? rows.map((row) => ({ name: row[0], prefix: row[7], metric: Number(row[6]) }))
      : rows.map((row) => ({ name: row[9], prefix: row[1], metric: parseInt(row[5] ?? '', 16) }));
  return routes
    .filter(({ name, prefix = '' }) => name !== 'lo' && /^0+$/.test(prefix))
    .sort((a, b) => a.metric - b.metric)
    .map(({ name = '' }) => name);
}

function addressesNamed(name: string, hosts: string): string[] {
  const lines = hosts
    .toLowerCase()
    .split('\n')
    .filter((line) => line.includes(name));
  return lines.flatMap((line) => {
    const [ip = '', ...names] = line.replace(/#.*/, '').trim().split(/\s+/);
    return names.includes(name) ? [ip] : [];
  });
}

/**
 * As for the kubelet, the address of the node's name comes before that of the default route, and
 * `::` or `0.0.0.0` only says which family to prefer.
 */
export function chooseNodeIPs(
  given: readonly string[],
  nodeName: string,
  { addresses, defaultRoutes, hosts = '' }: Network,
): string[] {
  const explicit = given.filter((ip) => ip !== '::' && ip !== '0.0.0.0');
  if (explicit.length > 0) return explicit;
  if (isIP(nodeName)) return [nodeName];
  const families = given[0] === '::' ? ([6, 4] as const) : ([4, 6] as const);
  const addressesOn = (names: readonly string[], family: number): string[] =>
    names
      .flatMap((name) => addresses.get(name) ?? [])
      .filter((ip) => isIP(ip) === family && !NOT_ROUTABLE.test(ip));
  const others = [...addresses.keys()].filter((name) => !CONTAINER_INTERFACE.test(name));
  const named = addressesNamed(nodeName, hosts);
  return [
    ...families.flatMap((family) => {
      const own = addressesOn([...addresses.keys()], family);
      return named.filter((ip) => own.includes(ip));
    }),
    ...families.flatMap((family) => addressesOn(defaultRoutes[family], family)),
    ...families.flatMap((family) => addressesOn(others, family)),
  ].slice(0, 1);
}

function readNetwork({ disk, machine }: Env, hostRoot: string): Network {
  // A kernel that lacks a family has no such file.
  const routes = (family: 4 | 6, file: string): string[] =>
    parseDefaultRoutes(family, disk.now.read(file) ?? '');
  return {
    addresses: machine.interfaces(),
    hosts: disk.now.read(join(hostRoot, 'etc/hosts')) ?? '',
    defaultRoutes: { 4: routes(4, '/proc/net/route'), 6: routes(6, '/proc/net/ipv6_route') },
  };
}

/** Looks again only when asked, so that a new lease is noticed and an idle node does no work. */
export function nodeAddressReader(
  env: Env,
  { hostRoot, nodeIp, nodeName }: Config,
): () => string[] {
  let known: string[] = [];
  let readAt = -Infinity;
  return () => {
    if (env.clock.monotonic() - readAt > (known.length > 0 ? REFRESH_MS : REFRESH_MS / 10)) {
      const found = chooseNodeIPs(nodeIp, nodeName, readNetwork(env, hostRoot));
      // A link that is down for a moment does not take the node's address away.
      if (found.length > 0 && found.join() !== known.join()) known = found;
      readAt = env.clock.monotonic();
    }
    return known;
  };
}
