import { createHash } from 'node:crypto';
import { EXTRA_RUNTIME_HANDLER } from '@caulk/tools/lab';
import { MANIFESTS, ROOT_DIR } from './manifests.js';

export interface Excuse {
  /** `*` stands for each key that the kubelet's observation has there. */
  paths: string[];
  /** Narrows the pods that a leading `*` stands for. */
  only?: (pod: string) => boolean;
  /** Caulk's value, or a function that gives it from the pod's name and all that Caulk showed. */
  caulk: unknown;
}

const labels = (name: string) => [
  `*/sandboxes/0/cri/labels/${name}`,
  `*/containers/*/cri/labels/${name}`,
];

const onHostNetwork = (pod: string) =>
  /^ *hostNetwork: true$/m.test(MANIFESTS.get(pod.replace(/-node$/, '.yaml')) ?? '');

/** Which number a pod gets is chance. Its containers must have its sandbox's, and no other pod. */
function ownRun(pod: string, caulk): string {
  const runOf = (name: string) => caulk[name]?.sandboxes?.[0]?.cri.labels['io.caulk.run'];
  const run = runOf(pod);
  const holders = Object.keys(caulk).filter((name) => runOf(name) === run);
  return /^[1-9]\d*$/.test(run) && holders.length === 1 ? run : 'a run number of its own';
}

/** What Caulk must show where docs/kubelet-differences.md lets it differ from the kubelet. */
export const excusesAt = (nodeIp: string): Excuse[] => [
  {
    paths: labels('io.caulk.agent'),
    caulk: createHash('sha256').update(ROOT_DIR).digest('hex').slice(0, 12),
  },
  { paths: labels('io.caulk.run'), caulk: ownRun },
  { paths: ['*/status/hostIP'], caulk: nodeIp },
  { paths: ['*/status/hostIPs'], caulk: [{ ip: nodeIp }] },
  { paths: ['*/status/podIP'], only: onHostNetwork, caulk: nodeIp },
  { paths: ['*/status/podIPs'], only: onHostNetwork, caulk: [{ ip: nodeIp }] },
  { paths: ['host-network-dns-node/containers/main/cri/envs/IP/value'], caulk: nodeIp },
  {
    paths: [
      'host-network-dns-node/containers/main/oci/process/env/IP',
      'host-network-dns-node/containers/main/sees/env/IP',
    ],
    caulk: `IP=${nodeIp}`,
  },
  { paths: ['runtime-class-node/sandboxes/0/runtimeHandler'], caulk: EXTRA_RUNTIME_HANDLER },
  {
    paths: ['image-invalid-node/status/containerStatuses/main/state/waiting/message'],
    caulk:
      '"localhost/UPPER:1" is not an image name: write [HOST/]NAME[:TAG][@DIGEST], with NAME in lower case',
  },
  {
    paths: ['config-errors-node/status/containerStatuses/escape/state/waiting/message'],
    caulk:
      'failed to prepare subPath for volumeMount "v" of container "escape": a symlink leads it out of the volume',
  },
];
