import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { joinNode, startApiProxy, startControlPlane } from '@caulk/tools/cluster';
import { NODE_IP, NODE_NAME, REPOSITORY, tempDir } from '@caulk/tools/lab';
import { expect, vi } from 'vitest';
import { admin, busOf, eventually, pod, PODS } from '../cluster/support.js';

export const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
export const SECRETS = '/api/v1/namespaces/default/secrets';
export const TOKEN_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/token';

/** For `vi.waitUntil`, since `expect.poll` works only inside a test. */
export const IN_A_HOOK = { timeout: 90_000, interval: 250 };

const KUBEADM_CONFIG = join(REPOSITORY, 'libs/service/test/fixtures/kubeadm-config.yaml');

/** One control plane, and one node that runs from the configuration that kubeadm writes. */
export async function startLab(scope) {
  const plane = await startControlPlane(scope, { featureGates: ['ContainerRestartRules=true'] });
  const proxy = await startApiProxy(scope, plane, NODE_NAME);
  const node = await joinNode(scope, plane, {
    server: proxy.url,
    kubeletConfig: readFileSync(KUBEADM_CONFIG, 'utf8'),
    env: { CAULK_MAX_CONTAINER_RESTART_PERIOD: '1s' },
    args: [
      `--client-ca-file=${plane.caFile}`,
      '--cgroup-driver=cgroupfs',
      '--resolv-conf=',
      '--image-gc-high-threshold=100',
      '--authorization-webhook-cache-unauthorized-ttl=1s',
      '--log-level=debug',
    ],
  });
  const cluster = admin(scope, plane);
  const bus = await busOf(scope, node);
  const heard = [];
  bus.subscribeAll(scope, (event) => heard.push(event));
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: node.containerd.endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });
  await vi.waitUntil(() => cluster.getNode(), IN_A_HOOK);

  /** Through the runtime, so that it needs neither the agent nor the API server. */
  const sh = async ({ status }, script) => {
    const containerId = status.containerStatuses[0].containerID.replace('containerd://', '');
    const cmd = ['sh', '-c', script];
    const { stdout, stderr } = await runtime.call('execSync', { containerId, cmd, timeout: 30n });
    return Buffer.concat([stdout, stderr]).toString();
  };
  const addPod = (name, spec = {}, metadata = {}) =>
    cluster.create(
      PODS,
      pod(name, { nodeName: NODE_NAME, terminationGracePeriodSeconds: 0, ...spec }, metadata),
    );

  return {
    ...cluster,
    ...node,
    scope,
    plane,
    proxy,
    bus,
    heard,
    runtime,
    sh,
    addPod,
    home: tempDir(scope),
    runPod: async (name, spec?, metadata?) => {
      await addPod(name, spec, metadata);
      return cluster.ready(name);
    },
    addConfigMap: (name, data, more = {}) =>
      cluster.create(CONFIG_MAPS, { metadata: { name }, data, ...more }),
    addSecret: (name, stringData, more = {}) =>
      cluster.create(SECRETS, { metadata: { name }, stringData, ...more }),
    waitingOf: async (name) =>
      (await cluster.getPod(name)).status.containerStatuses?.[0].state.waiting,
    hasEvent: (name, pattern) =>
      eventually(() => cluster.eventsOf(name)).toContainEqual(expect.stringMatching(pattern)),
    /** Asks the node's own API, at the address that the Node gives. */
    async askNode(path, { token = '', ...more } = {}) {
      const headers = token ? { authorization: `Bearer ${token}` } : {};
      const options = { host: NODE_IP, port: 10250, path, headers, agent: false, ...more };
      const [response] = await once(
        request({ ...options, rejectUnauthorized: false }).end(),
        'response',
      );
      return { status: response.statusCode, body: await text(response) };
    },
  };
}

/** Mounts each of the volumes at `/NAME`. */
export function mountsOf(volumes) {
  return volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
}
