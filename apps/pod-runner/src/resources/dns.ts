import { onHost } from '@caulk/env';
import { fullName, isScheduled } from '@caulk/pod-spec';
import type { DNSConfig } from '@caulk/proto/cri';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { parseResolvConf, podDns, wantsClusterDns } from '../cri/dns.js';
import { warnAbout } from '../pod/events.js';
import { NOTHING_OF_ITS_OWN, type PodResource, type ResourceContext } from './resource.js';

const NODE_FILE = '/etc/resolv.conf';
/** systemd-resolved listens on the node's loopback, where no pod can reach it. */
const STUB_SERVERS = new Set(['127.0.0.53', '127.0.0.54']);
const UPSTREAM_FILE = '/run/systemd/resolve/resolv.conf';

export function dns({ service, node }: ResourceContext): PodResource {
  return {
    ...NOTHING_OF_ITS_OWN,

    async prepare(_scope, { pod, readySandbox }) {
      if (readySandbox) return;
      if (isScheduled(pod) && wantsClusterDns(pod) && service.config.clusterDns.length === 0) {
        const message = "the pod gets the node's resolver, not the cluster's: set clusterDNS";
        warnAbout(service, pod, 'MissingClusterDNS', message);
      }
      const { omitted } = podDns(node, pod, await readNodeDns(service));
      if (omitted.length > 0) {
        service.log.warn(
          { pod: fullName(pod) },
          `resolv.conf has no room for ${omitted.join(', ')}`,
        );
      }
    },

    forSandbox: async (_scope, { pod }) => ({
      dnsConfig: podDns(node, pod, await readNodeDns(service)).dns,
    }),
  };
}

/** The settings that pods' own start from. */
async function readNodeDns({ env: { disk }, config }: Service): Promise<DNSConfig> {
  const { hostRoot, resolvConf } = config;
  const read = async (path: string): Promise<DNSConfig | undefined> => {
    const content = path && (await disk.read(await onHost(disk, hostRoot, path)));
    return content === undefined ? undefined : parseResolvConf(content.toString());
  };
  try {
    const own = await read(resolvConf ?? NODE_FILE);
    if (!own) throw new Error('there is no such file');
    const isStub = resolvConf === undefined && own.servers.some((ip) => STUB_SERVERS.has(ip));
    return (isStub ? await read(UPSTREAM_FILE) : undefined) ?? own;
  } catch (cause) {
    const message = `cannot read ${resolvConf ?? NODE_FILE} (${messageOf(cause)}): check resolvConf`;
    throw new Error(message, { cause });
  }
}
