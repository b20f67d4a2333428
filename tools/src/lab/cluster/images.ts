import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { LIBRARY_DIRS, PROGRAMS } from '../../programs/catalog.js';
import { folderOf, program, PROGRAMS_DIR } from '../../programs/find.js';
import { programFiles } from '../../programs/image-files.js';
import type { ImageSpec } from '../images.js';

export const KUBEADM_REPOSITORY = 'localhost/kubeadm';
export const KUBEADM_VERSION = 'v1.34.0';
/** kubeadm chooses etcd's flags by it. */
export const ETCD_TAG = '3.4.16';

type Files = Record<string, Uint8Array>;

/** The loader and the C libraries, which Redis happens to need all of. */
function systemLibraries(): Files {
  const files = Object.entries(programFiles('redis-check-rdb', 'unused'));
  return Object.fromEntries(files.filter(([path]) => /\/(ld-linux|lib[cm]\.)/.test(path)));
}

function image(name: string, path: string, files: Files = {}, tag = KUBEADM_VERSION): ImageSpec {
  return {
    name: `${KUBEADM_REPOSITORY}/${name}:${tag}`,
    config: { Env: ['PATH=/usr/local/bin:/bin'] },
    files: { ...systemLibraries(), ...files, [`usr/local/bin/${name}`]: readFileSync(path) },
  };
}

function iptablesFiles(): Files {
  const directory = `${LIBRARY_DIRS[0] ?? ''}/xtables`;
  const unpacked = join(PROGRAMS_DIR, folderOf(PROGRAMS.iptables.source), directory);
  const extensions = existsSync(unpacked) ? unpacked : `/${directory}`;
  return Object.fromEntries([
    ...['iptables', 'iptables-save', 'iptables-restore'].flatMap((name) =>
      Object.entries(programFiles('iptables', `usr/local/bin/${name}`)),
    ),
    ...readdirSync(extensions).map(
      (name) => [`${directory}/${name}`, readFileSync(join(extensions, name))] as const,
    ),
  ]);
}

export function kubeProxyImage(): ImageSpec {
  return image('kube-proxy', program('kube-proxy'), iptablesFiles());
}

/** Stand-ins, with the real programs, for the images that `kubeadm init` runs. */
export function controlPlaneImages(): ImageSpec[] {
  const names = ['kube-apiserver', 'kube-controller-manager', 'kube-scheduler'] as const;
  return [
    ...names.map((name) => image(name, program(name))),
    image('etcd', program('etcd'), {}, ETCD_TAG),
  ];
}
