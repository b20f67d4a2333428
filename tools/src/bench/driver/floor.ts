import { randomUUID } from 'node:crypto';
import { ContainerConfig, ExecRequest, PodSandboxConfig } from '@caulk/proto/cri';
import { type Scope, ScopedMap } from '@caulk/scope';
import { BUSYBOX_IMAGE } from '../../lab/images.js';
import { tempDir } from '../../lab/temp-dir.js';
import { runCommand } from './clients.js';
import type { Contender } from './contender.js';
import type { Rig } from './rig.js';

const GRACE_SECONDS = 30n;
/** Kubernetes gives each container a PID namespace of its own. */
const LINUX = { securityContext: { namespaceOptions: { pid: 1 } } };

interface Running {
  owner: Scope;
  podSandboxId: string;
  containerId: string;
}

/** No agent at all: the fewest CRI calls that do the job, and streams straight to the runtime. */
export function bareRuntime(scope: Scope, { runtime }: Rig): Contender {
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
      await pods.claim(owner, name, { owner, podSandboxId, containerId });
    },
    async exec(pod, cmd) {
      const containerId = pods.get(pod)?.containerId ?? '';
      const request = ExecRequest.fromPartial({ containerId, cmd, stdout: true });
      return runCommand(scope, (await runtime.call('exec', request)).url);
    },
    processes: () => [],
  };
}
