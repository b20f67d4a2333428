import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { podFromManifest } from '@caulk/pod-spec';
import { NO_DEADLINE } from '@caulk/scope';
import { completeConfig } from '@caulk/service';
import { BUSYBOX_IMAGE, tempDir } from '@caulk/tools/lab';
import { readNodeFacts } from '../../src/pod/node-facts.js';
import { PodResources } from '../../src/resources/index.js';
import { RuntimeFacts } from '../../src/runtime/facts.js';
import { clusterObjects } from '../../src/sources/cluster-objects.js';
import { DirectoryObjects } from '../../src/sources/standalone/directory-objects.js';
import { serviceWithoutBus } from '../manifests/service.js';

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

export function resourcesOf(service, runtime) {
  const [node, facts] = [readNodeFacts(realEnv, service.config), new RuntimeFacts(runtime)];
  return new PodResources({
    service,
    runtime,
    node,
    facts,
    objects: service.config.kubeconfig
      ? clusterObjects(service)
      : new DirectoryObjects(service.scope, false),
  });
}

/** A run in which nothing changes. */
export function runOf(pod, containers = []) {
  const until = async (scope, condition) => condition() || scope.sleep(NO_DEADLINE);
  return {
    pod,
    run: 1,
    containers,
    widest: pod,
    pluginless: [],
    finishedInits: [],
    until,
    noteDevices: async () => undefined,
  };
}

export function configureContainer(scope, resources, pod, more = {}) {
  const [container] = pod.spec.containers;
  const request = {
    container,
    restartCount: 0,
    podIPs: ['10.0.0.2'],
    runtimeHandler: '',
    image: IMAGE,
  };
  return resources.containerConfig(scope, runOf(pod), { ...request, ...more });
}

/** Real resources in a directory of their own. `restart` gives those that the next process has. */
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
  const service = { ...serviceWithoutBus(scope, {}, directory), config };
  const restart = () => resourcesOf(service, runtime);
  const resources = restart();
  const configure = (pod, more = {}) => configureContainer(scope, resources, pod, more);
  return {
    service,
    resources,
    restart,
    runtime,
    directory,
    configure,
    prepare: (pod) => resources.prepare(scope, runOf(pod)),
    remove: (pod) => resources.release(scope, pod.metadata.uid, 'nothing'),
    podDir: (pod, ...rest) => join(directory, 'pods', pod.metadata.uid, ...rest),
    /** Starts the pod's first container in the runtime. */
    async start(pod, runtimeHandler = '') {
      await resources.prepare(scope, runOf(pod));
      const sandboxConfig = await resources.sandboxConfig(scope, runOf(pod), 0);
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
