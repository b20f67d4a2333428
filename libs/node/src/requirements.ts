import { basename, join } from 'node:path';
import type { Env } from '@caulk/env';
import type { Config } from '@caulk/service';
import { readCgroupLayout } from './cgroups.js';
import { checkPinning, needsTopology } from './pinning.js';
import { readTopology } from './topology.js';

/** The values that the kubelet sets, and that `protectKernelDefaults` demands. */
const KERNEL_TUNABLES = {
  'vm.overcommit_memory': '1',
  'vm.panic_on_oom': '0',
  'kernel.panic': '10',
  'kernel.panic_on_oops': '1',
  'kernel.keys.root_maxkeys': '1000000',
  'kernel.keys.root_maxbytes': '25000000',
};

export interface Tunable {
  name: string;
  file: string;
  wanted: string;
}

export function differingTunables({ disk }: Env, { hostRoot }: Config): Tunable[] {
  return Object.entries(KERNEL_TUNABLES)
    .map(([name, wanted]) => ({
      name,
      wanted,
      file: join(hostRoot, 'proc/sys', ...name.split('.')),
    }))
    .filter(({ file, wanted }) => (disk.now.read(file)?.trim() ?? wanted) !== wanted);
}

export interface Reservation {
  /** From the top of the cgroup tree. */
  path: string;
  amounts: Record<string, string>;
}

/** The path as given, or that of the slice which systemd has for its name. */
function findCgroup(env: Env, config: Config, given: string): string | undefined {
  const { root, controllers } = readCgroupLayout(env, config.hostRoot);
  const top = controllers.get('cpu') ?? root;
  const parts = basename(given, '.slice').split('-');
  const slices = parts.map((_, at) => `${parts.slice(0, at + 1).join('-')}.slice`);
  return [join('/', given), join('/', ...slices)].find((path) =>
    env.disk.now.kindOf(join(top, path)),
  );
}

/** What `enforceNodeAllocatable` puts on cgroups outside Kubernetes. Throws if it cannot be done. */
export function enforcedReservations(env: Env, config: Config): Reservation[] {
  return (['kube', 'system'] as const).flatMap((kind) => {
    const whole = config.enforceNodeAllocatable.includes(`${kind}-reserved`);
    if (!whole && !config.enforceNodeAllocatable.includes(`${kind}-reserved-compressible`))
      return [];
    const given = config[`${kind}ReservedCgroup`];
    const path = given && findCgroup(env, config, given);
    if (!path) {
      const cause = given
        ? `there is no cgroup ${given}: make it`
        : `has no cgroup: set ${kind}ReservedCgroup`;
      throw new Error(`enforceNodeAllocatable names ${kind}-reserved, but ${cause}`);
    }
    const amounts = Object.entries(config[`${kind}Reserved`]);
    return {
      path,
      amounts: Object.fromEntries(amounts.filter(([name]) => whole || name === 'cpu')),
    };
  });
}

/** Throws, with the mend, unless the machine is as the settings demand. It changes nothing. */
export function checkNodeRequirements(env: Env, config: Config): void {
  const differing = config.protectKernelDefaults ? differingTunables(env, config) : [];
  if (differing.length > 0) {
    const settings = differing.map(({ name, wanted }) => `${name}=${wanted}`).join(' ');
    throw new Error(
      `protectKernelDefaults is set, and the kernel has other values: run \`sysctl -w ${settings}\`, and put them in /etc/sysctl.d`,
    );
  }
  const swaps = join(config.hostRoot, 'proc/swaps');
  // The first line is a header, and a kernel without swap has no such file.
  if (config.failSwapOn && env.disk.now.read(swaps)?.trim().includes('\n')) {
    throw new Error('failSwapOn is set, and swap is on: run `swapoff -a`, or set it to false');
  }
  if (config.failCgroupV1 && readCgroupLayout(env, config.hostRoot).version === 1) {
    throw new Error(
      'failCgroupV1 is set, and the machine has cgroup v1: boot with systemd.unified_cgroup_hierarchy=1, or set it to false',
    );
  }
  enforcedReservations(env, config);
  if (needsTopology(config))
    checkPinning(config, readTopology(env, config.hostRoot), env.machine.memoryBytes());
}
