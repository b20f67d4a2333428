import { type ServicePort, targetPortOf } from '@caulk/pod-spec/objects';
import { portKeyOf } from './addresses.js';
import type { Served } from './endpoints.js';

/** One way into one port of a Service. */
export interface Route {
  /** The Service, as `NAMESPACE/NAME`. */
  service: string;
  protocol: string;
  /** Absent for a node port, which is on each of the node's addresses. */
  ip: string | undefined;
  port: number;
  /** Each `IP:PORT`. */
  targets: string[];
  /** Without it, a pod on the same bridge would answer past the node, and from the wrong address. */
  masquerades: boolean;
}

export interface Forwarding {
  routes: Route[];
  /** What no route takes is refused there, so that it never leaves by the default route. */
  clusterIPs: string[];
}

export function forwardingOf(all: readonly Served[]): Forwarding {
  const routesOf = (
    { service: { metadata, spec }, address, endpoints }: Served,
    port: ServicePort,
  ): Route[] => {
    const ready = endpoints.flatMap(({ pod, ip, isReady }) => {
      const number = targetPortOf(port, pod);
      return isReady && number ? `${ip}:${number}` : [];
    });
    const common = {
      service: `${metadata.namespace}/${metadata.name}`,
      protocol: port.protocol.toLowerCase(),
      // One pod for all clients keeps each client with its pod.
      targets: spec.sessionAffinity === 'ClientIP' ? ready.slice(0, 1) : ready,
    };
    const outer = { ...common, masquerades: spec.externalTrafficPolicy !== 'Local' };
    const nodePort = address?.nodePorts[portKeyOf(port)];
    if (!address?.clusterIP) return [];
    return [
      { ...common, ip: address.clusterIP, port: port.port, masquerades: true },
      ...(spec.externalIPs ?? []).map((ip) => ({ ...outer, ip, port: port.port })),
      ...(nodePort ? [{ ...outer, ip: undefined, port: nodePort }] : []),
    ];
  };
  return {
    routes: all.flatMap((served) =>
      (served.service.spec.ports ?? []).flatMap((port) => routesOf(served, port)),
    ),
    clusterIPs: all.flatMap(({ address }) => address?.clusterIP ?? []),
  };
}

/** Each of the agent's chains, with its table and the built-in chains that lead to it. */
export function chainsOf(agentId: string): { table: string; chain: string; from: string[] }[] {
  const chain = `CAULK-${agentId.slice(0, 8).toUpperCase()}`;
  return [
    { table: 'nat', chain, from: ['PREROUTING', 'OUTPUT'] },
    { table: 'nat', chain: `${chain}-MASQ`, from: ['POSTROUTING'] },
    { table: 'filter', chain, from: ['FORWARD', 'OUTPUT'] },
  ];
}

/** For `iptables-restore --noflush`, which empties each chain that is named and fills it in one step. */
export function restoreText(agentId: string, { routes, clusterIPs }: Forwarding): string {
  const [services = '', masquerade = ''] = chainsOf(agentId).map(({ chain }) => chain);
  const nat = [`:${services} - [0:0]`, `:${masquerade} - [0:0]`];
  const filter = [`:${services} - [0:0]`];
  for (const { service, protocol, ip, port, targets, masquerades } of routes.filter(
    (each) => each.targets.length > 0,
  )) {
    const about = `-p ${protocol} -m comment --comment "${service}"`;
    // Loopback would need route_localnet, which opens the node's local ports to its neighbours.
    const to = ip ? `-d ${ip}/32` : '! -d 127.0.0.0/8 -m addrtype --dst-type LOCAL';
    for (const [index, target] of targets.entries()) {
      const left = targets.length - index;
      const chance =
        left > 1 ? ` -m statistic --mode random --probability ${(1 / left).toFixed(8)}` : '';
      nat.push(
        `-A ${services} ${to} ${about} -m ${protocol} --dport ${port}${chance} -j DNAT --to-destination ${target}`,
      );
    }
    const forwarded = `${about} -m conntrack --ctstate DNAT${ip ? ` --ctorigdst ${ip}` : ''} --ctorigdstport ${port}`;
    if (masquerades) nat.push(`-A ${masquerade} ${forwarded} -j MASQUERADE`);
    // Docker and many firewalls drop what is forwarded.
    filter.push(`-A ${services} ${forwarded} -j ACCEPT`);
  }
  for (const ip of clusterIPs) {
    filter.push(
      `-A ${services} -d ${ip}/32 -p tcp -j REJECT --reject-with tcp-reset`,
      `-A ${services} -d ${ip}/32 -j REJECT`,
    );
  }
  return ['*nat', ...nat, 'COMMIT', '*filter', ...filter, 'COMMIT', ''].join('\n');
}

/** The lines of `iptables-save` that are the agent's, and lead to a pod or an address that is no Service's. */
export function strayRules(
  agentId: string,
  saved: string,
  { routes, clusterIPs }: Forwarding,
): string[] {
  const [{ chain } = { chain: '' }] = chainsOf(agentId);
  const isWanted = (line: string): boolean => {
    const [, service] = /--comment "?([^" ]+)/.exec(line) ?? [];
    const [, target] = /--to-destination (\S+)/.exec(line) ?? [];
    if (!service) return clusterIPs.some((ip) => line.includes(`-d ${ip}/32 `));
    return routes.some(
      (each) => each.service === service && (!target || each.targets.includes(target)),
    );
  };
  return saved.split('\n').filter((line) => line.startsWith(`-A ${chain}`) && !isWanted(line));
}

/** The kernel keeps a UDP flow where it went first, for as long as its client sends. */
export function staleFlows(before: Forwarding | undefined, after: Forwarding): Route[] {
  const twinIn = (routes: Route[] | undefined, { protocol, ip, port }: Route): Route | undefined =>
    routes?.find((each) => each.protocol === protocol && each.ip === ip && each.port === port);
  const udp = (forwarding: Forwarding | undefined): Route[] =>
    forwarding?.routes.filter(({ protocol }) => protocol === 'udp') ?? [];
  return [
    ...udp(before).filter((route) =>
      route.targets.some((target) => !twinIn(after.routes, route)?.targets.includes(target)),
    ),
    ...udp(after).filter(
      (route) => route.targets.length > 0 && !twinIn(before?.routes, route)?.targets.length,
    ),
  ];
}
