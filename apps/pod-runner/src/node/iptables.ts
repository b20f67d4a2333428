import { nodePrograms } from '@caulk/node';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

const CHECK_PERIOD_MS = 60_000;
/** kube-proxy and network plugins look for it, to tell which iptables the node uses. */
const HINT = 'KUBE-IPTABLES-HINT';
/** Empty, and gone only if someone has flushed the tables. */
const CANARY = 'KUBE-KUBELET-CANARY';
const FIREWALL = 'KUBE-FIREWALL';
/** kube-proxy sets route_localnet, which would let neighbours reach ports on the node's loopback. */
const BLOCK_LOCALNET = [
  ...[FIREWALL, '-m', 'comment', '--comment', 'block incoming localnet connections'],
  ...'--dst 127.0.0.0/8 ! --src 127.0.0.0/8'.split(' '),
  ...'-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP'.split(' '),
];

type Iptables = (table: string, ...args: string[]) => Promise<unknown>;

async function makeChains(iptables: Iptables, withFirewall: boolean): Promise<void> {
  const chain = (table: string, name: string): Promise<unknown> =>
    iptables(table, '-S', name).catch(() => iptables(table, '-N', name));
  const rule = (how: '-A' | '-I', ...words: string[]): Promise<unknown> =>
    iptables('filter', '-C', ...words).catch(() => iptables('filter', how, ...words));
  await chain('mangle', HINT);
  if (withFirewall) {
    await chain('filter', FIREWALL);
    await rule('-A', ...BLOCK_LOCALNET);
    for (const from of ['OUTPUT', 'INPUT']) await rule('-I', from, '-j', FIREWALL);
  }
  // The one that is checked comes last, so that work which was cut short is done again.
  for (const table of ['nat', 'mangle', 'filter']) await chain(table, CANARY);
}

/** Makes the kubelet's chains, and makes them again after a flush. They outlive the agent. */
export async function keepIptablesChains(
  scope: Scope,
  { env, config, log }: Service,
): Promise<never> {
  const warned = new Set<string>();
  for (;;) {
    for (const program of ['iptables', 'ip6tables']) {
      // The node's own program, since the chains must be in the tables that it uses.
      const iptables: Iptables = (table, ...args) =>
        nodePrograms(env.programs, config.hostRoot, 'chroot').run(scope, program, [
          '-w',
          '5',
          '-t',
          table,
          ...args,
        ]);
      try {
        await iptables('filter', '-S', CANARY).catch(() =>
          makeChains(iptables, program === 'iptables'),
        );
        warned.delete(program);
      } catch (error) {
        scope.throwIfAborted();
        if (!warned.has(program)) {
          log.warn(
            `the node lacks the kubelet's ${program} chains (${messageOf(error)}): mend that, or set makeIPTablesUtilChains to false`,
          );
        }
        warned.add(program);
      }
    }
    await scope.sleep(CHECK_PERIOD_MS);
  }
}
