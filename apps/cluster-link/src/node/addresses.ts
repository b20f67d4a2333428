import { promises as dns } from 'node:dns';
import { isIP } from 'node:net';
import { nodeAddressReader } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { Config } from '@caulk/service';
import type { Context } from '../context.js';
import type { ApiNode, NodeAddress } from './types.js';

const LOOKUP_TIMEOUT_MS = 3_000;

/** Those of `--node-ip` that are addresses, and not only a family. */
export function givenIPs({ nodeIp }: Config): string[] {
  return nodeIp.filter((ip) => ip !== '::' && ip !== '0.0.0.0');
}

/** What pods have as `hostIPs`: the Node's first address, and its first of the other family. */
export function hostIPsOf(node: ApiNode | undefined): string[] {
  const all = ['InternalIP', 'ExternalIP'].flatMap((wanted) =>
    (node?.status?.addresses ?? [])
      .filter(({ type, address }) => type === wanted && isIP(address))
      .map(({ address }) => address),
  );
  return all.filter((ip, at) => at === all.findIndex((each) => isIP(each) === isIP(ip)));
}

/** Undefined where they are not the node's to say, as once a cloud's controller may have set them. */
export function nodeAddresses(
  config: Config,
  ips: readonly string[],
  node: ApiNode | undefined,
): NodeAddress[] | undefined {
  const hostname = { type: 'Hostname', address: config.nodeName };
  if (config.cloudProvider) {
    if (node?.status?.addresses?.length) return undefined;
    if (config.nodeIp.length === 0) return [hostname];
  }
  const own = ips.map((address) => ({ type: 'InternalIP', address }));
  // An API server dials the name first, and has never had to resolve that of a Node without one.
  const held = node?.status?.addresses ?? [];
  return held.length > 0 && !held.some(({ type }) => type === 'Hostname')
    ? own
    : [...own, hostname];
}

/**
 * The machine's addresses. The kubelet prefers the one that DNS has for the node's name, so a Node
 * that has such an address keeps it. DNS is asked only then, and once.
 */
export function nodeIPReader({
  config,
  env,
}: Context): (scope: Scope, node?: ApiNode) => Promise<string[]> {
  const readOwn = nodeAddressReader(env, config);
  let verdict: { ip: string; stays: boolean } | undefined;
  const isNamed = async (scope: Scope, ip: string): Promise<boolean> => {
    try {
      const found = await scope.wait(dns.lookup(config.nodeName, { all: true }), LOOKUP_TIMEOUT_MS);
      return found.some(({ address }) => address === ip);
    } catch (error) {
      // A name server that is away is no reason to move the node.
      return (error as NodeJS.ErrnoException).code !== 'ENOTFOUND';
    }
  };
  return async (scope, node) => {
    const own = readOwn();
    const [held] = hostIPsOf(node);
    if (config.cloudProvider || config.nodeIp.length > 0) return own;
    if (held === undefined || own.includes(held)) return own;
    if (![...env.machine.interfaces().values()].flat().includes(held)) return own;
    if (verdict?.ip !== held) verdict = { ip: held, stays: await isNamed(scope, held) };
    return verdict.stays ? [held] : own;
  };
}
