import { existsSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LIBRARY_DIRS, PROGRAMS } from '../../programs/catalog.js';
import { folderOf, program, PROGRAMS_DIR } from '../../programs/find.js';
import { programFiles } from '../../programs/image-files.js';
import type { ImageSpec } from '../images.js';

export const KUBEADM_REPOSITORY = 'localhost/kubeadm';
export const KUBEADM_VERSION = 'v1.34.0';
/** kubeadm chooses etcd's flags by it. */
export const ETCD_TAG = '3.4.16';

function image(name: string, files: ImageSpec['files'] = {}, tag = KUBEADM_VERSION): ImageSpec {
  // Kubernetes' programs are linked statically.
  const path =
    name === 'kube-proxy'
      ? join(dirname(realpathSync(program('kubelet'))), name)
      : program(name as 'etcd');
  return {
    name: `${KUBEADM_REPOSITORY}/${name}:${tag}`,
    config: { Env: ['PATH=/usr/local/bin:/bin'] },
    files: { ...files, [`usr/local/bin/${name}`]: readFileSync(path) },
  };
}

function iptablesFiles(): Record<string, Uint8Array> {
  const directory = `${LIBRARY_DIRS[0] ?? ''}/xtables`;
  const unpacked = join(PROGRAMS_DIR, folderOf(PROGRAMS.iptables.source), directory);
  const extensions = existsSync(unpacked) ? unpacked : `/${directory}`;
  return Object.fromEntries([
    ...['iptables', 'iptables-save', 'iptables-restore'].flatMap((name) =>
      Object.entries(programFiles('iptables', `usr/local/bin/${name}`)),
    ),
    // The extensions need the maths library, which the program itself does not.
    ...Object.entries(programFiles('redis-check-rdb', 'unused')).filter(([path]) =>
      path.includes('/libm.'),
    ),
    ...readdirSync(extensions).map(
      (name) => [`${directory}/${name}`, readFileSync(join(extensions, name))] as const,
    ),
  ]);
}

export function kubeProxyImage(): ImageSpec {
  return image('kube-proxy', iptablesFiles());
}

/** Stand-ins, with the real programs, for the images that `kubeadm init` runs. */
export function controlPlaneImages(): ImageSpec[] {
  return [
    ...['kube-apiserver', 'kube-controller-manager', 'kube-scheduler'].map((name) => image(name)),
    image('etcd', {}, ETCD_TAG),
  ];
}
