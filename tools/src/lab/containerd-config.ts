import { findProgram, program } from '../programs/find.js';
import type { SandboxNetwork } from '../sandbox/command.js';
import { PAUSE_IMAGE } from './images.js';

/** A second runtime handler, also runc, for tests of `runtimeClassName`. */
export const EXTRA_RUNTIME_HANDLER = 'lab';
export const POD_CIDR = '10.88.0.0/16';

const CRI = 'plugins."io.containerd.grpc.v1.cri"';

export interface ContainerdSettings {
  /** More TOML lines for the CRI plugin's table, such as `stream_idle_timeout = "2s"`. */
  criConfig?: string;
  systemdCgroup?: boolean;
  /** A program to run in runc's place. */
  runc?: string;
}

export function containerdToml(
  directory: string,
  socket: string,
  { criConfig = '', systemdCgroup = false, runc = '' }: ContainerdSettings,
): string {
  const runtimes = ['runc', EXTRA_RUNTIME_HANDLER].map(
    (handler) => `
[${CRI}.containerd.runtimes.${handler}]
runtime_type = "io.containerd.runc.v2"
[${CRI}.containerd.runtimes.${handler}.options]
Root = "${directory}/runc"
BinaryName = "${runc}"
SystemdCgroup = ${String(systemdCgroup)}`,
  );
  return `version = 2
root = "${directory}/root"
state = "${directory}/state"
# These would make /opt/containerd, and load kernel modules, on the host.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[grpc]
address = "${socket}"

[${CRI}]
sandbox_image = "${PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
netns_mounts_under_state_dir = true
${criConfig}

[${CRI}.cni]
bin_dir = "${program('cni-plugins')}"
conf_dir = "${directory}/cni"

[${CRI}.registry]
config_path = "${directory}/registries"
${runtimes.join('\n')}
`;
}

/** On the host's network no bridge, address or rule may be made, so only `hostNetwork` pods run. */
export function cniConfig(network: SandboxNetwork): object {
  const bridge = {
    type: 'bridge',
    bridge: 'lab0',
    isDefaultGateway: true,
    hairpinMode: true,
    ipam: { type: 'host-local', ranges: [[{ subnet: POD_CIDR }]] },
  };
  const portmap = { type: 'portmap', capabilities: { portMappings: true } };
  const plugins =
    network === 'host'
      ? [{ type: 'loopback' }]
      : [bridge, ...(findProgram('iptables') ? [portmap] : [])];
  return { cniVersion: '1.0.0', name: 'lab', plugins };
}
