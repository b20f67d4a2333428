import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { AttachRequest, ContainerConfig, ExecRequest, PodSandboxConfig } from '@caulk/proto/cri';
import { type Scope, ScopedMap } from '@caulk/scope';
import { BUSYBOX_IMAGE } from '../../lab/images.js';
import { tempDir } from '../../lab/temp-dir.js';
import { ECHO_PORT, openSocket, runCommand, type StreamKind } from './clients.js';
import type { Contender } from './contender.js';
import type { Rig } from './rig.js';

const GRACE_SECONDS = 30n;
/** Kubernetes gives each container a PID namespace of its own. */
const LINUX = { securityContext: { namespaceOptions: { pid: 1 } } };

interface Running {
  owner: Scope;
  podSandboxId: string;
  containerId: string;
  logPath: string;
}

interface BareRuntime extends Contender {
  /** As `openStream`, to a pod that does not talk. */
  open: (owner: Scope, kind: StreamKind, pod: string) => Promise<void>;
}

/** No agent at all: the fewest CRI calls that do the job, and streams straight to the runtime. */
export function bareRuntime(scope: Scope, { runtime }: Rig): BareRuntime {
  const pods = new ScopedMap<string, Running>();
  const logDirectory = tempDir(scope);

  const remove = async (name: string): Promise<void> => {
    const pod = pods.get(name);
    if (!pod) return;
    await runtime.call('stopContainer', { containerId: pod.containerId, timeout: GRACE_SECONDS });
    await runtime.call('stopPodSandbox', { podSandboxId: pod.podSandboxId });
    await pod.owner.close();
  };
  return {
    remove,
    async save({ name, command, hostPath }) {
      await remove(name);
      const uid = randomUUID();
      const sandboxConfig = PodSandboxConfig.fromPartial({
        metadata: { name, uid, namespace: 'default' },
        hostname: name,
        logDirectory,
        linux: LINUX,
      });
      const { podSandboxId } = await runtime.call('runPodSandbox', {
        config: sandboxConfig,
        runtimeHandler: '',
      });
      const config = ContainerConfig.fromPartial({
        metadata: { name: 'main' },
        image: { image: BUSYBOX_IMAGE },
        command,
        mounts: hostPath === undefined ? [] : [{ hostPath, containerPath: hostPath }],
        logPath: `${uid}.log`,
        linux: LINUX,
      });
      const request = { podSandboxId, config, sandboxConfig };
      const { containerId } = await runtime.call('createContainer', request);
      await runtime.call('startContainer', { containerId });
      const owner = scope.child('pod', name);
      await pods.claim(owner, name, { owner, podSandboxId, containerId, logPath: config.logPath });
    },
    async exec(pod, cmd) {
      const containerId = pods.get(pod)?.containerId ?? '';
      const request = ExecRequest.fromPartial({ containerId, cmd, stdout: true });
      return runCommand(scope, (await runtime.call('exec', request)).url);
    },
    async open(owner, kind, pod) {
      const { podSandboxId = '', containerId = '', logPath = '' } = pods.get(pod) ?? {};
      // The runtime serves no log: it only writes the file.
      if (kind === 'logs') {
        await readFile(join(logDirectory, logPath));
        return;
      }
      const output = { containerId, stdout: true };
      const { url } = await {
        exec: () =>
          runtime.call('exec', ExecRequest.fromPartial({ ...output, cmd: ['cat'], stdin: true })),
        attach: () => runtime.call('attach', AttachRequest.fromPartial(output)),
        'port-forward': () => runtime.call('portForward', { podSandboxId, port: [ECHO_PORT] }),
      }[kind]();
      await openSocket(owner, kind, url, false);
    },
    processes: () => [],
  };
}
