import { isIPv4 } from 'node:net';
import { parseQuantity } from '@caulk/pod-spec';
import { optionalSetting, setting } from '../config/setting.js';
import {
  boolean,
  integer,
  listOf,
  mapOf,
  oneOf,
  path,
  text,
  textThat,
  type ValueType,
} from '../config/value-types.js';
import { ipAddress } from './node.js';

export const amount: ValueType<string> = {
  expects: 'a quantity, such as 500m or 1Gi',
  read: (value) => {
    if (typeof value !== 'string' && typeof value !== 'number') return undefined;
    return (parseQuantity(value)?.nanos ?? -1n) >= 0n ? String(value) : undefined;
  },
};

const cgroupPath = textThat('a cgroup path, such as /workloads', (value) =>
  /^\/$|^(\/\w[\w.-]*)+\/?$/.test(value),
);

const namespacedSysctl = textThat(
  'a sysctl under kernel.shm, kernel.msg, kernel.sem, fs.mqueue or net, or a prefix and "*"',
  (value) => /^(kernel[./](shm|msg|sem)|fs[./]mqueue[./]|net[./])[\w./-]*\*?$/.test(value),
);

const sysctlValues: ValueType<Record<string, string>> = {
  expects: 'name=value pairs of sysctls under kernel.shm, kernel.msg, kernel.sem, fs.mqueue or net',
  read: (value, directory) => {
    const pairs = mapOf(text).read(value, directory);
    return Object.keys(pairs ?? {}).every((name) => namespacedSysctl.read(name, directory))
      ? pairs
      : undefined;
  },
};

const idCount: ValueType<number> = {
  expects: 'a multiple of 65536',
  read: (value, directory) => {
    const count = integer(1, 2 ** 31).read(value, directory);
    return count !== undefined && count % 65_536 === 0 ? count : undefined;
  },
};

/** What a pod gets from the node. */
export const HOST_SETTINGS = {
  nodeIp: setting({
    about:
      "The node's addresses. By default that of its name in /etc/hosts, or of the default route",
    type: listOf(ipAddress),
    default: [],
    flag: 'node-ip',
  }),
  podLogsDir: setting({
    about: "Where containers' logs are written",
    type: path,
    default: '/var/log/pods',
    field: 'podLogsDir',
  }),
  containerLogsDir: setting({
    about: "Where each container's log is linked, for log collectors",
    type: path,
    default: '/var/log/containers',
    flag: 'container-logs-dir',
  }),
  hostRoot: setting({
    about: "Where the node's file system is mounted, when Caulk runs in a container",
    type: path,
    default: '/',
    flag: 'host-root',
  }),
  clusterDns: setting({
    about: 'The name servers of pods whose dnsPolicy is ClusterFirst',
    type: listOf(ipAddress),
    default: [],
    flag: 'cluster-dns',
    field: 'clusterDNS',
  }),
  clusterDomain: setting({
    about:
      "The domain under which pods look up the cluster's names. Without a cluster, Services are under cluster.local unless this is set",
    type: text,
    default: '',
    flag: 'cluster-domain',
    field: 'clusterDomain',
  }),
  serviceClusterIpRange: setting({
    about: 'The range from which Services get their addresses, on a node with no cluster',
    type: textThat('an IPv4 range from /8 to /28, such as 10.96.0.0/16', (range) => {
      const [, address = '', bits] = /^(.*)\/(\d+)$/.exec(range) ?? [];
      return isIPv4(address) && Number(bits) >= 8 && Number(bits) <= 28;
    }),
    default: '10.96.0.0/16',
    flag: 'service-cluster-ip-range',
  }),
  resolvConf: optionalSetting({
    about:
      "The file that pods' DNS settings start from; empty for none. By default /etc/resolv.conf, or behind systemd-resolved its upstream file",
    type: path,
    flag: 'resolv-conf',
    field: 'resolvConf',
    zeroIsAValue: true,
  }),
  cgroupsPerQos: setting({
    about: 'Whether each pod has a cgroup of its own, under one for its QoS class',
    type: boolean,
    default: true,
    flag: 'cgroups-per-qos',
    field: 'cgroupsPerQOS',
  }),
  cgroupDriver: setting({
    about: "The runtime's cgroup driver, for a runtime that does not say",
    type: oneOf('cgroupfs', 'systemd'),
    default: 'cgroupfs',
    flag: 'cgroup-driver',
    field: 'cgroupDriver',
  }),
  cgroupRoot: setting({
    about: 'The cgroup that holds kubepods',
    type: cgroupPath,
    default: '/',
    flag: 'cgroup-root',
    field: 'cgroupRoot',
  }),
  cpuCfsQuota: setting({
    about: 'Whether CPU limits are enforced',
    type: boolean,
    default: true,
    flag: 'cpu-cfs-quota',
    field: 'cpuCFSQuota',
  }),
  singleProcessOomKill: setting({
    about: 'On cgroup v2, whether running out of memory kills one process, not the container',
    type: boolean,
    default: false,
    field: 'singleProcessOOMKill',
  }),
  podPidsLimit: setting({
    about: 'The most processes and threads that a pod may have; -1 for no limit',
    type: integer(-1),
    default: -1,
    flag: 'pod-max-pids',
    field: 'podPidsLimit',
  }),
  kubeReserved: setting({
    about: 'The cpu, memory, pid and ephemeral-storage kept for the agent and the runtime',
    type: mapOf(amount),
    default: {},
    flag: 'kube-reserved',
    field: 'kubeReserved',
  }),
  systemReserved: setting({
    about: 'The cpu, memory, pid and ephemeral-storage kept for the rest of the system',
    type: mapOf(amount),
    default: {},
    flag: 'system-reserved',
    field: 'systemReserved',
  }),
  enforceNodeAllocatable: setting({
    about:
      'With "pods", all pods together are limited to what is not reserved. The others limit a reserved cgroup',
    type: listOf(
      oneOf(
        'pods',
        'none',
        'kube-reserved',
        'kube-reserved-compressible',
        'system-reserved',
        'system-reserved-compressible',
      ),
    ),
    default: ['pods'],
    flag: 'enforce-node-allocatable',
    field: 'enforceNodeAllocatable',
    zeroIsAValue: true,
  }),
  kubeReservedCgroup: optionalSetting({
    about: 'The cgroup that kube-reserved limits to kubeReserved',
    type: text,
    flag: 'kube-reserved-cgroup',
    field: 'kubeReservedCgroup',
  }),
  systemReservedCgroup: optionalSetting({
    about: 'The cgroup that system-reserved limits to systemReserved',
    type: text,
    flag: 'system-reserved-cgroup',
    field: 'systemReservedCgroup',
  }),
  protectKernelDefaults: setting({
    about:
      "Whether kernel tunables that lack the kubelet's values stop the start. Otherwise a cluster's node sets them",
    type: boolean,
    default: false,
    flag: 'protect-kernel-defaults',
    field: 'protectKernelDefaults',
  }),
  makeIptablesUtilChains: setting({
    about: "Whether a cluster's node keeps the kubelet's iptables chains",
    type: boolean,
    default: true,
    flag: 'make-iptables-util-chains',
    field: 'makeIPTablesUtilChains',
  }),
  failSwapOn: setting({
    about: 'Whether swap that is on stops the start',
    type: boolean,
    default: false,
    flag: 'fail-swap-on',
    field: 'failSwapOn',
  }),
  swapBehavior: setting({
    about: 'With LimitedSwap, Burstable containers may swap, in proportion to their requests',
    type: oneOf('NoSwap', 'LimitedSwap'),
    default: 'NoSwap',
    field: 'memorySwap.swapBehavior',
  }),
  idsPerPod: setting({
    about: "How many user and group IDs a pod's user namespace has",
    type: idCount,
    default: 65_536,
    field: 'userNamespaces.idsPerPod',
  }),
  failCgroupV1: setting({
    about: 'Whether cgroup v1 stops the start',
    type: boolean,
    default: false,
    flag: 'fail-cgroupv1',
    field: 'failCgroupV1',
  }),
  seccompDefault: setting({
    about: "Whether a container that names no seccomp profile gets the runtime's",
    type: boolean,
    default: false,
    flag: 'seccomp-default',
    field: 'seccompDefault',
  }),
  podSysctls: setting({
    about:
      "The sysctls that each pod with a network of its own has unless it sets them, as with GKE's kubelet",
    type: sysctlValues,
    default: {},
    flag: 'pod-sysctls',
  }),
  allowedUnsafeSysctls: setting({
    about: 'The sysctls that pods may set beside the safe ones',
    type: listOf(namespacedSysctl),
    default: [],
    flag: 'allowed-unsafe-sysctls',
    field: 'allowedUnsafeSysctls',
  }),
};
