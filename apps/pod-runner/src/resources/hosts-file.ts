import { chmod, mkdir, readFile, readlink, rm, stat, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Container, Pod } from '@caulk/pod-spec';
import type { Mount } from '@caulk/proto/cri';
import { removeContainerLogs } from './logs/files.js';
import type { NodeFacts } from '../pod/node-facts.js';
import type { PodPaths } from '../pod/paths.js';
import type { ContainerInstance } from '../host/pod-host.js';
import { ifPresent, ignoring, namesIn, onHost } from '../host/system/files.js';
import { isWithin, removeTree } from './mounts.js';
import { DEFAULT_MESSAGE_PATH } from '../cri/labels.js';
import { hostNetworkHostsFile, podHostsFile } from '../cri/network.js';

const HOSTS_FILE = '/etc/hosts';

/** Empty if the container mounts a hosts file of its own, or the pod has no address. */
export async function hostsMount(
  { config, machine }: NodeFacts,
  pod: Pod,
  { volumeMounts = [] }: Container,
  podIPs: readonly string[],
  { hostsFile }: PodPaths,
): Promise<Partial<Mount>[]> {
  if (volumeMounts.some(({ mountPath }) => mountPath === HOSTS_FILE)) return [];
  let content: string;
  if (pod.spec.hostNetwork) {
    const nodeFile = await ifPresent(readFile(await onHost(config.hostRoot, HOSTS_FILE), 'utf8'));
    content = hostNetworkHostsFile(pod, nodeFile ?? '');
  } else {
    if (podIPs.length === 0) return [];
    content = podHostsFile(pod, podIPs, config.clusterDomain);
  }
  // In place, since running containers have this very file mounted. They can also grow it.
  const sameSize = (await ifPresent(stat(hostsFile)))?.size === Buffer.byteLength(content);
  if (!sameSize || (await readFile(hostsFile, 'utf8')) !== content) {
    await writeFile(hostsFile, content);
    await chmod(hostsFile, 0o644);
  }
  return [{ containerPath: HOSTS_FILE, hostPath: hostsFile, selinuxRelabel: machine.seLinux }];
}

/** A fresh file that the container can write as any user. */
export async function messageMount(
  { machine }: NodeFacts,
  container: Container,
  restartCount: number,
  paths: PodPaths,
): Promise<Partial<Mount>> {
  const hostPath = paths.messageFile(container.name, restartCount);
  await mkdir(dirname(hostPath), { recursive: true, mode: 0o750 });
  await writeFile(hostPath, '');
  await chmod(hostPath, 0o666);
  const containerPath = container.terminationMessagePath ?? DEFAULT_MESSAGE_PATH;
  return { containerPath, hostPath, selinuxRelabel: machine.seLinux };
}

export async function linkLog(paths: PodPaths, container: ContainerInstance): Promise<void> {
  await mkdir(paths.links, { recursive: true, mode: 0o755 });
  const link = paths.logLink(container);
  // A name that was cut short may be an earlier container's.
  await rm(link, { force: true });
  await symlink(paths.logFile(container.name, container.restartCount), link);
}

async function removeLinkInto(target: string, link: string): Promise<void> {
  const actual = await ignoring(readlink(link), 'ENOENT', 'EINVAL');
  if (actual !== undefined && isWithin(target, actual)) await rm(link, { force: true });
}

export async function removeInstanceFiles(
  paths: PodPaths,
  container: ContainerInstance,
): Promise<void> {
  const { name, restartCount } = container;
  await removeLinkInto(paths.logFile(name, restartCount), paths.logLink(container));
  await removeContainerLogs(paths.logFile(name, restartCount));
  await rm(paths.messageFile(name, restartCount), { force: true });
}

export async function restartCountFromLogs(paths: PodPaths, container: string): Promise<number> {
  const files = await namesIn(paths.containerLogs(container));
  return files.reduce(
    (next, file) => Math.max(next, Number(/^(\d{1,9})\.log/.exec(file)?.[1] ?? -1) + 1),
    0,
  );
}

export async function removeLogs(paths: PodPaths): Promise<void> {
  for (const name of await namesIn(paths.links)) {
    if (name.startsWith(paths.linkPrefix))
      await removeLinkInto(paths.logs, join(paths.links, name));
  }
  await removeTree(paths.logs);
}
