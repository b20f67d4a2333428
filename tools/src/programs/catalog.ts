import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

export interface Source {
  from: 'debian' | 'conda-forge';
  package: string;
}

export interface Program {
  source: Source;
  /** Where the unpacked package has it. */
  file: string;
  /** Where a machine may have it besides PATH. */
  usualPlaces?: readonly string[];
  /** Whether a copy that the machine already has will do. */
  suits?: (path: string) => boolean;
  /** Variables that an unpacked copy needs. `$root` is the folder that it is unpacked in. */
  env?: Readonly<Record<string, string>>;
}

const MULTIARCH = `${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;
export const LIBRARY_DIRS = [`usr/lib/${MULTIARCH}`, `lib/${MULTIARCH}`];

const debian = (name: string): Source => ({ from: 'debian', package: name });
const conda = (name: string): Source => ({ from: 'conda-forge', package: name });

function prints(pattern: RegExp, ...args: string[]): (path: string) => boolean {
  return (path) => {
    const { output, error } = spawnSync(path, args, { encoding: 'utf8', timeout: 30_000 });
    return !error && pattern.test(output.join(''));
  };
}

function kubernetes(part: 'node' | 'server', name: string): Program {
  const suits = prints(/v1\.34\./, '--version');
  return { source: conda(`kubernetes-${part}=1.34`), file: `bin/${name}`, suits };
}

const CATALOG = {
  'nats-server': { source: debian('nats-server'), file: 'usr/sbin/nats-server' },
  containerd: { source: debian('containerd'), file: 'usr/bin/containerd' },
  ctr: { source: debian('containerd'), file: 'usr/bin/ctr' },
  'containerd-shim-runc-v2': {
    source: debian('containerd'),
    file: 'usr/bin/containerd-shim-runc-v2',
  },
  runc: { source: debian('runc'), file: 'usr/sbin/runc' },
  /** A directory of programs. */
  'cni-plugins': {
    source: debian('containernetworking-plugins'),
    file: 'usr/lib/cni',
    usualPlaces: ['/opt/cni/bin', '/usr/lib/cni', '/usr/libexec/cni'],
    suits: (path) =>
      ['bridge', 'host-local', 'loopback', 'portmap'].every((plugin) =>
        existsSync(`${path}/${plugin}`),
      ),
  },
  busybox: {
    source: debian('busybox-static'),
    file: 'bin/busybox',
    // It is all that the lab's images hold, so it can need no library.
    suits: (path) => prints(/not a dynamic|statically linked/, path)('ldd'),
  },
  ip: { source: debian('iproute2'), file: 'bin/ip', suits: prints(/iproute2/, '-V') },
  iptables: {
    source: debian('iptables'),
    file: 'usr/sbin/iptables-nft',
    env: { XTABLES_LIBDIR: `$root/usr/lib/${MULTIARCH}/xtables` },
  },
  'iptables-restore': {
    source: debian('iptables'),
    file: 'usr/sbin/iptables-nft-restore',
    env: { XTABLES_LIBDIR: `$root/usr/lib/${MULTIARCH}/xtables` },
  },
  'iptables-save': {
    source: debian('iptables'),
    file: 'usr/sbin/iptables-nft-save',
    env: { XTABLES_LIBDIR: `$root/usr/lib/${MULTIARCH}/xtables` },
  },
  conntrack: { source: debian('conntrack'), file: 'usr/sbin/conntrack' },
  ip6tables: {
    source: debian('iptables'),
    file: 'usr/sbin/ip6tables-nft',
    env: { XTABLES_LIBDIR: `$root/usr/lib/${MULTIARCH}/xtables` },
  },
  'docker-registry': { source: debian('docker-registry'), file: 'usr/bin/docker-registry' },
  /** The one program of Redis, which is the server when it is called `redis-server`. */
  'redis-check-rdb': { source: debian('redis-tools'), file: 'usr/bin/redis-check-rdb' },
  prometheus: { source: debian('prometheus'), file: 'usr/bin/prometheus' },
  kubectl: {
    source: conda('kubernetes-client=1.34'),
    file: 'bin/kubectl',
    suits: prints(/Client Version: v1\.34\./, 'version', '--client'),
  },
  'kubectl-1.20': {
    source: debian('kubernetes-client'),
    file: 'usr/bin/kubectl',
    suits: prints(/"v1\.20\./, 'version', '--client'),
  },
  helm: { source: conda('kubernetes-helm'), file: 'bin/helm' },
  k9s: { source: conda('k9s'), file: 'bin/k9s' },
  kubelet: kubernetes('node', 'kubelet'),
  'kube-proxy': kubernetes('node', 'kube-proxy'),
  kubeadm: {
    source: conda('kubernetes-node=1.34'),
    file: 'bin/kubeadm',
    suits: prints(/v1\.34\./, 'version'),
  },
  etcd: { source: conda('etcd'), file: 'bin/etcd' },
  'kube-apiserver': kubernetes('server', 'kube-apiserver'),
  'kube-scheduler': kubernetes('server', 'kube-scheduler'),
  'kube-controller-manager': kubernetes('server', 'kube-controller-manager'),
  dockerd: { source: debian('docker.io'), file: 'usr/sbin/dockerd' },
  docker: { source: debian('docker.io'), file: 'usr/bin/docker' },
  'docker-init': { source: debian('tini'), file: 'usr/bin/tini-static' },
  'docker-proxy': { source: debian('docker.io'), file: 'usr/sbin/docker-proxy' },
  'docker-compose': {
    source: conda('docker-compose'),
    file: 'bin/docker-compose',
    // Version 1 calls itself docker-compose.
    suits: prints(/^Docker Compose version/, 'version'),
  },
  systemd: {
    source: debian('systemd'),
    file: 'lib/systemd/systemd',
    usualPlaces: ['/usr/lib/systemd/systemd', '/lib/systemd/systemd'],
    // An unpacked copy does not find its private library.
    env: { LD_LIBRARY_PATH: `$root/usr/lib/${MULTIARCH}/systemd` },
  },
  'systemd-logind': {
    source: debian('systemd'),
    file: 'lib/systemd/systemd-logind',
    usualPlaces: ['/usr/lib/systemd/systemd-logind', '/lib/systemd/systemd-logind'],
    env: { LD_LIBRARY_PATH: `$root/usr/lib/${MULTIARCH}/systemd` },
  },
  'systemd-inhibit': {
    source: debian('systemd'),
    file: 'bin/systemd-inhibit',
    env: { LD_LIBRARY_PATH: `$root/usr/lib/${MULTIARCH}/systemd` },
  },
  'dbus-daemon': { source: debian('dbus-daemon'), file: 'usr/bin/dbus-daemon' },
  'dbus-send': { source: debian('dbus-bin'), file: 'usr/bin/dbus-send' },
  systemctl: {
    source: debian('systemd'),
    file: 'bin/systemctl',
    env: { LD_LIBRARY_PATH: `$root/usr/lib/${MULTIARCH}/systemd` },
  },
} satisfies Record<string, Program>;

export type ProgramName = keyof typeof CATALOG;

/** Every outside program that the tests and the demo run. To add one, add a row. */
export const PROGRAMS: Readonly<Record<ProgramName, Program>> = CATALOG;
export const PROGRAM_NAMES = Object.keys(PROGRAMS) as ProgramName[];

/** What it takes to run a pod in the sandbox. */
export const POD_PROGRAMS: readonly ProgramName[] = [
  'containerd',
  'ctr',
  'containerd-shim-runc-v2',
  'runc',
  'cni-plugins',
  'busybox',
  'ip',
];
