import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { clusterKubeletConfig, startControlPlane } from '@caulk/tools/cluster';
import { playAttacher } from '@caulk/tools/csi';
import {
  NODE_IP,
  NODE_NAME,
  startAgent,
  startContainerd,
  startKubelet,
  tempDir,
} from '@caulk/tools/lab';
import { expect, vi } from 'vitest';
import { admin, isReady } from '../cluster/support.js';

/** Repeats an assertion until it holds. Unlike `expect.poll`, it works outside a test's own task. */
export const soon = (check, timeout = 120_000) => vi.waitFor(check, { timeout, interval: 300 });

/** A control plane with the real volume controllers, a runtime, and a root directory for an agent. */
export async function startCluster(scope) {
  const rootDir = join(tempDir(scope, '/run'), 'root');
  const [plane, containerd] = await Promise.all([
    startControlPlane(scope, { volumes: true }),
    startContainerd(scope),
  ]);
  const cluster = admin(scope, plane);
  const kubeconfig = await plane.nodeKubeconfig(NODE_NAME);
  /** By a PersistentVolume's name: what its attachment waits for. */
  const attachAfter = new Map<string, Promise<unknown>>();
  playAttacher(scope, plane, (name) => attachAfter.get(name));
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 60_000,
  });
  const nodeIsReady = () => soon(async () => expect(isReady(await cluster.getNode())).toBe(true));
  const idOf = ({ status }) => status.containerStatuses[0].containerID.replace('containerd://', '');
  const pki = (file) => readFileSync(join(dirname(plane.caFile), file));

  return {
    ...cluster,
    scope,
    plane,
    containerd,
    runtime,
    rootDir,
    attachAfter,

    async startCaulk(owner, { config = {}, args = [], ...options } = {}) {
      const agent = await startAgent(owner, {
        containerd,
        rootDir,
        kubeletConfig: clusterKubeletConfig(plane, config),
        args: ['--kubeconfig', kubeconfig, ...args],
        ...options,
      });
      await nodeIsReady();
      return agent;
    },

    async startKubelet(owner) {
      const config = clusterKubeletConfig(plane);
      const args = [`--kubeconfig=${kubeconfig}`];
      const kubelet = await startKubelet(owner, { containerd, rootDir, config, args });
      await nodeIsReady();
      return kubelet;
    },

    /** Through the runtime, so that it needs no agent. */
    async sh(pod, script) {
      const call = { containerId: idOf(pod), cmd: ['sh', '-c', script], timeout: 60n };
      const { stdout, stderr } = await runtime.call('execSync', call);
      return Buffer.concat([stdout, stderr]).toString().trim();
    },

    /** What the agent asked the runtime for. */
    async criConfigOf(pod) {
      const { info } = await runtime.call('containerStatus', {
        containerId: idOf(pod),
        verbose: true,
      });
      return JSON.parse(info.info).config;
    },

    /** Asks the node's own API, as the API server does. */
    async askNode(path) {
      const identity = {
        cert: pki('apiserver-kubelet-client.crt'),
        key: pki('apiserver-kubelet-client.key'),
      };
      const options = { host: NODE_IP, port: 10250, path, agent: false, rejectUnauthorized: false };
      const [response] = await once(request({ ...options, ...identity }).end(), 'response');
      return text(response);
    },
  };
}
