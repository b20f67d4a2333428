import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { ContainerConfig, NamespaceMode, PodSandboxConfig } from '@caulk/proto/cri';
import { BUSYBOX_IMAGE, tempDir } from '@caulk/tools/lab';

/** Runs a shell command in a sandbox of its own, straight over CRI. */
export async function startContainer(scope, runtime, { command }) {
  const logDirectory = tempDir(scope);
  const linux = {
    securityContext: {
      namespaceOptions: { network: NamespaceMode.NODE, pid: NamespaceMode.CONTAINER },
    },
  };
  const metadata = { name: 'p', namespace: 'default', uid: randomUUID() };
  const sandboxConfig = PodSandboxConfig.fromPartial({ metadata, logDirectory, linux });
  const { podSandboxId } = await runtime.call('runPodSandbox', {
    config: sandboxConfig,
    runtimeHandler: '',
  });
  const config = ContainerConfig.fromPartial({
    metadata: { name: 'c' },
    image: { image: BUSYBOX_IMAGE },
    command: ['sh', '-c', command],
    logPath: '0.log',

    linux,
  });
  const { containerId } = await runtime.call('createContainer', {
    podSandboxId,
    config,
    sandboxConfig,
  });
  await runtime.call('startContainer', { containerId });
  return { containerId, logDirectory, logPath: join(logDirectory, '0.log') };
}
