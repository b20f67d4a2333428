import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { listAndWatch } from '@caulk/kube-api';
import { clusterKubeletConfig, startControlPlane } from '@caulk/tools/cluster';
import { playAttacher, volumeLeftovers } from '@caulk/tools/csi';
import {
  NODE_IP,
  NODE_NAME,
  startAgent,
  startContainerd,
  startKubelet,
  tempDir,
} from '@caulk/tools/lab';
import { expect } from 'vitest';
import { admin, busOf, isReady, PODS } from '../cluster/support.js';

/** Repeats an assertion until it holds. Unlike `expect.poll`, it works outside a test's own task. */
export async function soon(check, timeoutMs = 120_000) {
  const began = performance.now();
  for (;;) {
    const waitedMs = performance.now() - began;
    try {
      return await check();
    } catch (error) {
      if (waitedMs > timeoutMs) throw error;
    }
    // Ever less often, or many stories at once would take the CPU from the agent.
    await delay(Math.min(100 + waitedMs / 8, 2_000));
  }
}

/** A watch's copy of a collection, by name. */
function follow(scope, plane, path) {
  const all = new Map();
  const onChange = (item, deleted = false) => {
    if (deleted) all.delete(item.metadata.name);
    else all.set(item.metadata.name, item);
  };
  const onList = (items) => {
    all.clear();
    for (const item of items) onChange(item);
  };
  listAndWatch(scope, plane.api, { path, fieldSelector: '', onList, onChange });
  return all;
}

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
    watchedPods: follow(scope, plane, PODS),
    watchedEvents: follow(scope, plane, '/api/v1/namespaces/default/events'),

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

/** The same, with Caulk as the node's agent. */
export async function startLab(scope, options = {}) {
  const cluster = await startCluster(scope);
  const agent = await cluster.startCaulk(scope, options);
  return {
    ...cluster,
    agent,

    /** Joins anew each time, as the broker may have another port after a restart. */
    async onBus(use) {
      await using own = scope.child('bus');
      return await use(await busOf(own, { agent, name: NODE_NAME }));
    },

    /** For a node with no pods. */
    async expectClean() {
      await soon(() => expect(volumeLeftovers(cluster.rootDir)).toEqual([]));
      await soon(async () => expect((await cluster.getNode()).status.volumesInUse).toBeUndefined());
      await soon(async () => expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n'));
    },
  };
}
