import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Pod } from '@caulk/pod-spec';

const DIRECTORY = join(import.meta.dirname, 'manifests');

export const ROOT_DIR = '/var/lib/kubelet';

/** Without an API server to look the class up in, the kubelet panics. */
export const forKubelet = (text: string) => text.replace(/^ *runtimeClassName: .*\n/m, '');

/** The manifests' hostPath volumes are all in here. */
export const HOST_DIRECTORY = '/run/parity';

/** File name to text. */
export const MANIFESTS = new Map(
  readdirSync(DIRECTORY).map((file) => [file, readFileSync(join(DIRECTORY, file), 'utf8')]),
);

/** What the manifests need on top of the lab's KubeletConfiguration. */
export const PARITY_CONFIG = {
  cgroupsPerQOS: true,
  enforceNodeAllocatable: ['pods'],
  clusterDNS: ['10.96.0.10'],
  clusterDomain: 'cluster.local',
  resolvConf: `${HOST_DIRECTORY}/resolv.conf`,
  podPidsLimit: 500,
  systemReserved: { memory: '100Mi' },
  allowedUnsafeSysctls: ['net.core.somax*'],
};

/** Puts the files in place that the manifests and the config name. */
export function writeHostFiles(rootDir: string): void {
  for (const directory of [`${HOST_DIRECTORY}/given`, `${rootDir}/seccomp`]) {
    mkdirSync(directory, { recursive: true });
  }
  writeFileSync(`${HOST_DIRECTORY}/given/readyz`, 'ok\n');
  writeFileSync(
    PARITY_CONFIG.resolvConf,
    '# a comment\nnameserver 192.0.2.1\nsearch old.test\nsearch lan.test. .\noptions timeout:3\n',
  );
  writeFileSync(
    `${rootDir}/seccomp/parity.json`,
    JSON.stringify({
      defaultAction: 'SCMP_ACT_ALLOW',
      syscalls: [{ names: ['acct'], action: 'SCMP_ACT_ERRNO' }],
    }),
  );
}

/** Whether a pod has come to the state that its `parity/settles` annotation names, or is ready. */
export function hasSettled({ metadata, spec, status }: Pod): boolean {
  const expected = metadata.annotations?.['parity/settles'];
  const containers = status?.containerStatuses ?? [];
  const isTrue = (type: string) =>
    status?.conditions?.some((each) => each.type === type && each.status === 'True') ?? false;
  if (containers.length === 0) return false;
  switch (expected) {
    case undefined:
      return isTrue('Ready');
    case 'Restarted':
      return isTrue('Ready') && containers.every(({ restartCount }) => restartCount > 0);
    case 'Running':
      return containers.every(
        ({ name, state, started }) =>
          state?.running &&
          (started || spec.containers.find((each) => each.name === name)?.startupProbe),
      );
    case 'Succeeded':
    case 'Failed':
      return status?.phase === expected && !isTrue('PodReadyToStartContainers');
    default:
      return (
        isTrue('PodReadyToStartContainers') &&
        containers.every(({ state }) => state?.waiting?.reason === expected)
      );
  }
}
