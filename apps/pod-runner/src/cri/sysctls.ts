import type { Pod } from '@caulk/pod-spec';

/** These cannot affect another pod or the node. */
const SAFE_SYSCTLS = [
  'kernel.shm_rmid_forced',
  'net.ipv4.ip_local_port_range',
  'net.ipv4.ip_local_reserved_ports',
  'net.ipv4.ip_unprivileged_port_start',
  'net.ipv4.ping_group_range',
  'net.ipv4.tcp_fin_timeout',
  'net.ipv4.tcp_keepalive_intvl',
  'net.ipv4.tcp_keepalive_probes',
  'net.ipv4.tcp_keepalive_time',
  'net.ipv4.tcp_rmem',
  'net.ipv4.tcp_syncookies',
  'net.ipv4.tcp_wmem',
];

/** `net/ipv4/conf/eth0.1/forwarding` is `net.ipv4.conf.eth0/1.forwarding`. */
function withDots(name: string): string {
  if (!/^[^.]*\//.test(name)) return name;
  return name.replace(/[./]/g, (separator) => (separator === '/' ? '.' : '/'));
}

export function podSysctls({ spec }: Pod): Record<string, string> {
  const sysctls = spec.securityContext?.sysctls ?? [];
  return Object.fromEntries(sysctls.map(({ name, value }) => [withDots(name), value]));
}

/** Those of the node's defaults that would not reach the node itself from this pod. */
export function defaultSysctls(
  { spec }: Pod,
  defaults: Record<string, string>,
): Record<string, string> {
  const isOwn = (name: string): boolean =>
    name.startsWith('net.') ? !spec.hostNetwork : !spec.hostIPC;
  const all = Object.entries(defaults).map(([name, value]) => [withDots(name), value] as const);
  return Object.fromEntries(all.filter(([name]) => isOwn(name)));
}

/** Why the pod may not have its sysctls, if it may not. */
export function forbiddenSysctl(pod: Pod, allowedUnsafe: readonly string[]): string | undefined {
  const allowed = [...SAFE_SYSCTLS, ...allowedUnsafe.map(withDots)];
  for (const name of Object.keys(podSysctls(pod))) {
    const matches = (pattern: string): boolean =>
      pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
    if (!allowed.some(matches)) {
      return `forbidden sysctl: "${name}" not allowlisted: add it to allowedUnsafeSysctls`;
    }
    const isNetwork = name.startsWith('net.');
    if (isNetwork ? pod.spec.hostNetwork : pod.spec.hostIPC) {
      return `forbidden sysctl: "${name}" not allowed with host ${isNetwork ? 'net' : 'ipc'} enabled`;
    }
  }
  return undefined;
}
