import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LABEL, type Runtime } from '@caulk/cri';
import type { Pod } from '@caulk/pod-spec';
import { ContainerState, ListContainersRequest, ListPodSandboxRequest } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';
import { hasSettled, MANIFESTS } from './manifests.js';

const SETTLE_MS = 200_000;

const CGROUP_FILES = [
  ...['cpu/cpu.shares', 'cpu/cpu.cfs_quota_us', 'memory/memory.limit_in_bytes', 'pids/pids.max'],
  ...['cpu.weight', 'cpu.max', 'memory.max', 'memory.swap.max', 'memory.oom.group', 'pids.max'],
];

/** Each `== name` line starts a section. */
const LOOK_AROUND = `
echo == identity; id; hostname; pwd; grep -E '^(Cap|NoNewPrivs|Seccomp:|Groups|Umask)' /proc/self/status
echo == env; env | sort
echo == hosts; cat /etc/hosts
echo == resolv.conf; cat /etc/resolv.conf
echo == sysctls; cd /proc/sys; cat kernel/shm_rmid_forced net/core/somaxconn net/ipv4/ip_unprivileged_port_start
echo == mounts; awk '$2 ~ "^/(data|etc|var|dev/term)" {print $2, $3, $4}' /proc/mounts | sort
echo == files; find /data /dev/termination-log -exec stat -c '%N %A %u:%g' {} + | sort
echo == contents; find /data -type f -exec grep -H '' {} + | sort
`;

/** An agent, however it was started. It runs the parity manifests on `runtime`. */
export interface Subject {
  runtime: Runtime;
  /** What the agent's `/pods` lists. */
  listPods(): Promise<Pod[]>;
}

export type Observations = Record<string, unknown>;

const readIfPresent = (path: string) => (existsSync(path) ? readFileSync(path, 'utf8') : undefined);

function readCgroup(path: string) {
  return Object.fromEntries(
    CGROUP_FILES.map((file) => {
      const at = join('/sys/fs/cgroup', dirname(file), path, file.split('/').at(-1) ?? '');
      return [file, readIfPresent(at)?.trim()];
    }),
  );
}

async function lookAround(runtime: Runtime, containerId: string) {
  const request = { containerId, cmd: ['/bin/sh', '-c', LOOK_AROUND], timeout: 60n };
  const { stdout } = await runtime.call('execSync', request);
  const sections = Buffer.from(stdout).toString().split(/^== /m).slice(1);
  if (sections.length !== 8) throw new Error(`could not look around in ${containerId}`);
  return Object.fromEntries(
    sections.map((section) => section.split('\n')).map(([name, ...lines]) => [name, lines]),
  );
}

async function observeContainer(runtime: Runtime, containerId: string) {
  const { status, info } = await runtime.call('containerStatus', { containerId, verbose: true });
  const { runtimeSpec, config } = JSON.parse(info.info ?? '{}');
  const link = readdirSync('/var/log/containers').find((name) => name.includes(containerId));
  const running = status?.state === ContainerState.CONTAINER_RUNNING;
  return {
    cri: config,
    oci: runtimeSpec,
    sees: running ? await lookAround(runtime, containerId) : undefined,
    log: readIfPresent(status?.logPath ?? '')?.replace(/^\S+ /gm, ''),
    logLink: link && [link, readlinkSync(join('/var/log/containers', link))],
  };
}

export async function observePod(runtime: Runtime, pod: Pod) {
  // Its containers come and go too quickly to be looked into.
  if (pod.metadata.annotations?.['parity/settles'] === 'CrashLoopBackOff') {
    return { status: pod.status };
  }
  const filter = { labelSelector: { [LABEL.podUid]: pod.metadata.uid } };
  const { items } = await runtime.call(
    'listPodSandbox',
    ListPodSandboxRequest.fromPartial({ filter }),
  );
  const sandboxes = [];
  for (const { id } of items) {
    const { info, status } = await runtime.call('podSandboxStatus', {
      podSandboxId: id,
      verbose: true,
    });
    const { runtimeSpec, config } = JSON.parse(info.info ?? '{}');
    const lives = pod.status?.phase !== 'Succeeded' && pod.status?.phase !== 'Failed';
    const cgroup = lives ? readCgroup(config.linux.cgroup_parent ?? '/absent') : undefined;
    sandboxes.push({
      cri: config,
      oci: runtimeSpec,
      runtimeHandler: status.runtimeHandler,
      cgroup,
    });
  }
  const listed = await runtime.call(
    'listContainers',
    ListContainersRequest.fromPartial({ filter }),
  );
  const newest = new Map(
    listed.containers
      .sort((a, b) => Number(a.createdAt - b.createdAt))
      .map(({ id, metadata }) => [metadata?.name ?? '', id]),
  );
  const containers: Observations = {};
  for (const [name, id] of newest) containers[name] = await observeContainer(runtime, id);
  return { status: pod.status, sandboxes, containers };
}

/** Waits until each pod has settled, and notes all that can be seen of it. Keyed by pod name. */
export async function observe(scope: Scope, { runtime, listPods }: Subject) {
  const settled = new Map<string, Pod>();
  for (const deadline = Date.now() + SETTLE_MS; settled.size < MANIFESTS.size;) {
    await scope.sleep(500);
    const pods = await listPods();
    for (const pod of pods.filter(hasSettled)) settled.set(pod.metadata.name, pod);
    if (Date.now() < deadline) continue;
    const late = pods.filter(({ metadata }) => !settled.has(metadata.name));
    const statuses = late.map(
      ({ metadata, status }) => `${metadata.name}: ${JSON.stringify(status)}`,
    );
    throw new Error(`${settled.size} of ${MANIFESTS.size} pods settled\n${statuses.join('\n')}`);
  }
  const seen = await Promise.all(
    [...settled].map(async ([name, pod]) => {
      const { uid } = pod.metadata;
      return [name, { uid, ...(await observePod(runtime, pod)) }] as const;
    }),
  );
  return { ...Object.fromEntries(seen), kubepods: observeSharedCgroups() } as Observations;
}

export function observeSharedCgroups() {
  const [top, bestEffort] = existsSync('/sys/fs/cgroup/kubepods.slice')
    ? ['kubepods.slice', 'kubepods.slice/kubepods-besteffort.slice']
    : ['kubepods', 'kubepods/besteffort'];
  return { top: readCgroup(top), bestEffort: readCgroup(bestEffort) };
}

/** Only with no agent running: containerd can fail one of two stops of a sandbox at once. */
export async function removeSandboxes(runtime: Runtime): Promise<void> {
  const { items } = await runtime.call('listPodSandbox', { filter: undefined });
  await Promise.all(
    items.map(async ({ id: podSandboxId }) => {
      await runtime.call('stopPodSandbox', { podSandboxId });
      await runtime.call('removePodSandbox', { podSandboxId });
    }),
  );
}
