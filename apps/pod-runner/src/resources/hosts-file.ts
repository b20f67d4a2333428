import { onHost } from '@caulk/env';
import { isScheduled, type Pod } from '@caulk/pod-spec';
import { KeyedQueue, messageOf, NO_DEADLINE, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import {
  hostNetworkHostsFile,
  podHostsFile,
  splitHostsFile,
  withServiceNames,
} from '../cri/network.js';
import { labelOf } from '../pod/identity.js';
import { PodPaths } from '../pod/paths.js';
import { NOTHING_OF_ITS_OWN, type PodResource, type ResourceContext } from './resource.js';

const HOSTS_FILE = '/etc/hosts';
/** A container can grow the file. */
const MAX_BYTES = 2 * 1024 * 1024;
const RETRY_MS = 5_000;

/** Undefined until a container of the pod has been given one. */
export async function readHostsFile(
  { env, config }: Service,
  { metadata }: Pod,
): Promise<string | undefined> {
  return (
    await env.disk.readTail(new PodPaths(config, metadata.uid).hostsFile, MAX_BYTES)
  )?.toString();
}

/** A container gets none if it mounts one of its own, or if the pod has no address. */
export function hostsFile({ service, node, objects }: ResourceContext): PodResource {
  const {
    config,
    env: { disk },
  } = service;
  const writes = new KeyedQueue<string>();
  const pathOf = ({ metadata }: Pod): string => new PodPaths(config, metadata.uid).hostsFile;

  /** Always in place, since running containers have this very file mounted. */
  const rewrite = async (pod: Pod, fresh?: string): Promise<void> => {
    const held = await readHostsFile(service, pod);
    const base = fresh ?? held;
    if (base === undefined) return;
    const content = withServiceNames(
      base,
      objects.serviceNames(pod) ?? splitHostsFile(held ?? '').names,
    );
    if (held === undefined) await disk.write(pathOf(pod), content, { mode: 0o644 });
    else if (held !== content) await disk.overwrite(pathOf(pod), content);
  };

  return {
    ...NOTHING_OF_ITS_OWN,

    async forContainer(scope, { pod }, { container: { volumeMounts = [] }, podIPs }) {
      if (volumeMounts.some(({ mountPath }) => mountPath === HOSTS_FILE)) return {};
      let content: string;
      if (pod.spec.hostNetwork) {
        const nodeFile = await disk.read(await onHost(disk, config.hostRoot, HOSTS_FILE));
        content = hostNetworkHostsFile(pod, nodeFile?.toString() ?? '');
      } else {
        if (podIPs.length === 0) return {};
        content = podHostsFile(pod, podIPs, config.clusterDomain);
      }
      await writes.run(scope, pod.metadata.uid, () => rewrite(pod, content));
      return {
        mounts: [
          {
            containerPath: HOSTS_FILE,
            hostPath: pathOf(pod),
            selinuxRelabel: node.machine.seLinux,
          },
        ],
      };
    },

    async maintain(scope, { pod }) {
      if (isScheduled(pod)) return;
      const changed = new Wakeup();
      let written: string | undefined;
      let failure: string | undefined;
      objects.onChange(scope, changed.notify);
      service.addProblems(scope, () =>
        failure ? [`pod ${labelOf(pod)} keeps its old names of Services: ${failure}`] : [],
      );
      for (;;) {
        const names = objects.serviceNames(pod);
        failure = undefined;
        if (names !== undefined && names !== written) {
          await writes
            .run(scope, pod.metadata.uid, () => rewrite(pod))
            .then(
              () => (written = names),
              (error: unknown) => (failure = messageOf(error)),
            );
        }
        await changed.wait(
          scope,
          names === undefined || names === written ? NO_DEADLINE : RETRY_MS,
        );
      }
    },
  };
}
