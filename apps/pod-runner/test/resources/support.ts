import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { podFromManifest } from '@caulk/pod-spec';
import { completeConfig, createLog } from '@caulk/service';
import { BUSYBOX_IMAGE, tempDir } from '@caulk/tools/lab';
import { createPodHost } from '../../src/host/index.js';

export const GIB = 1024n ** 3n;
export const IMAGE = { ref: BUSYBOX_IMAGE, username: '' };

/** A valid pod with one container, `main`, which has the given fields. */
export function podWith(spec = {}, container = {}, metadata = {}) {
  const main = { name: 'main', image: BUSYBOX_IMAGE, command: ['sleep', '999'], ...container };
  return podFromManifest({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'web', ...metadata },
    spec: { containers: [main], ...spec },
  });
}

/** A machine that exists only on paper, for the pure translation. */
export function nodeWith(settings = {}, machine = {}) {
  return {
    config: completeConfig({ nodeName: 'node', ...settings }),
    nodeIPs: ['192.0.2.7'],
    machine: {
      capacity: { milliCpu: 4000n, memoryBytes: 8n * GIB, storageBytes: 100n * GIB, pids: 32768n },
      hugePages: new Map(),
      cgroupVersion: 1,
      controllers: new Set(['cpu', 'memory', 'pids', 'hugetlb']),
      swapAccounting: true,
      appArmor: false,
      seLinux: false,
      thermalThrottlePaths: [],
      ...machine,
    },
  };
}

/** A real host in a directory of its own. `restart` gives the one that the next process has. */
export function hostWith(scope, settings = {}) {
  const directory = tempDir(scope);
  const config = completeConfig({
    rootDir: directory,
    podLogsDir: join(directory, 'logs'),
    containerLogsDir: join(directory, 'links'),
    containerRuntimeEndpoint: `unix://${directory}/none.sock`,
    nodeIp: ['192.0.2.7'],
    cgroupsPerQos: false,
    resolvConf: '',
    logLevel: 'silent',
    ...settings,
  });
  const runtime = new Runtime(scope, realEnv, config);
  const service = { scope, config, log: createLog('test', config), stateDir: directory };
  const restart = () => createPodHost(service, runtime);
  const host = restart();
  const configure = (pod, more = {}) =>
    host.containerConfig(
      scope,
      { pod, run: 1 },
      {
        container: pod.spec.containers[0],
        restartCount: 0,
        podIPs: ['10.0.0.2'],
        runtimeHandler: '',
        image: IMAGE,
        ...more,
      },
    );
  return {
    host,
    restart,
    runtime,
    directory,
    configure,
    prepare: (pod) => host.admitPod(scope, pod).then(() => host.preparePod(scope, { pod, run: 1 })),
    podDir: (pod, ...rest) => join(directory, 'pods', pod.metadata.uid, ...rest),
    /** Starts the pod's first container in the runtime. */
    async start(pod, runtimeHandler = '') {
      await host.preparePod(scope, { pod, run: 1 });
      const sandboxConfig = await host.sandboxConfig({ pod, run: 1 }, 0);
      const { podSandboxId } = await runtime.call('runPodSandbox', {
        config: sandboxConfig,
        runtimeHandler,
      });
      const { containerId } = await runtime.call('createContainer', {
        podSandboxId,
        sandboxConfig,
        config: await configure(pod),
      });
      await runtime.call('startContainer', { containerId });
      return { podSandboxId, containerId };
    },
  };
}
