import { onHost } from '@caulk/env';
import { hostNetworkHostsFile, podHostsFile } from '../cri/network.js';
import { PodPaths } from '../pod/paths.js';
import { NOTHING_OF_ITS_OWN, type PodResource, type ResourceContext } from './resource.js';

const HOSTS_FILE = '/etc/hosts';

/** A container gets none if it mounts one of its own, or if the pod has no address. */
export function hostsFile({ service: { env, config }, node }: ResourceContext): PodResource {
  const { disk } = env;
  return {
    ...NOTHING_OF_ITS_OWN,

    async forContainer(_scope, { pod }, { container: { volumeMounts = [] }, podIPs }) {
      if (volumeMounts.some(({ mountPath }) => mountPath === HOSTS_FILE)) return {};
      let content: string;
      if (pod.spec.hostNetwork) {
        const nodeFile = await disk.read(await onHost(disk, config.hostRoot, HOSTS_FILE));
        content = hostNetworkHostsFile(pod, nodeFile?.toString() ?? '');
      } else {
        if (podIPs.length === 0) return {};
        content = podHostsFile(pod, podIPs, config.clusterDomain);
      }
      const hostPath = new PodPaths(config, pod.metadata.uid).hostsFile;
      // In place, since running containers have this very file mounted. They can also grow it.
      const held = await disk.readTail(hostPath, Buffer.byteLength(content) + 1);
      if (held?.toString() !== content) await disk.write(hostPath, content, { mode: 0o644 });
      return {
        mounts: [{ containerPath: HOSTS_FILE, hostPath, selinuxRelabel: node.machine.seLinux }],
      };
    },
  };
}
