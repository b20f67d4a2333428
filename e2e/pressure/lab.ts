import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { totalmem } from 'node:os';
import { join } from 'node:path';
import { joinNode, startControlPlane } from '@caulk/tools/cluster';
import { NODE_NAME, runOk, startContainerd, tempDir } from '@caulk/tools/lab';
import { expect } from 'vitest';
import {
  admin,
  conditionOf,
  container,
  eventually,
  filesOfPods,
  pod,
  PODS,
  runtimeOf,
} from '../cluster/support.js';

export const MIB = 2 ** 20;

/** A shell command that has this much memory for as long as the container runs. */
export const holding = (mib) => `dd if=/dev/zero bs=${mib}M count=1 2>/dev/null | sleep 9999 &`;

/** Reserves all but this much, so that the kernel's OOM killer acts on the pods there, and nowhere else. */
export const podsLimitedTo = (mib) => ({
  systemReserved: { memory: String(totalmem() - mib * MIB) },
});

/** A file of a memory cgroup, by its name in v1 and in v2. */
export function memoryFile(cgroup, v1, v2) {
  const paths = [join('/sys/fs/cgroup/memory', cgroup, v1), join('/sys/fs/cgroup', cgroup, v2)];
  return readFileSync(paths.find(existsSync), 'utf8');
}

export async function startLab(scope) {
  const [plane, containerd] = await Promise.all([startControlPlane(scope), startContainerd(scope)]);
  return { plane, containerd };
}

/** An agent with the default thresholds, and a disk of its own, on the suite's cluster. */
export async function startNode(scope, { plane, containerd }, config = {}, disk = '1g') {
  const cluster = admin(scope, plane);
  const rootDir = join(tempDir(scope, '/run'), 'root');
  mkdirSync(rootDir);
  await runOk(scope, 'mount', [
    '-t',
    'tmpfs',
    '-o',
    `size=${disk},nr_inodes=20k`,
    'tmpfs',
    rootDir,
  ]);
  const start = async (more) => {
    const all = {
      cgroupsPerQOS: true,
      enforceNodeAllocatable: ['pods'],
      mergeDefaultEvictionSettings: true,
      ...config,
      ...more,
    };
    return (await joinNode(scope, plane, { containerd, rootDir, config: all })).agent;
  };
  const node = {
    ...cluster,
    ...runtimeOf(scope, containerd),
    rootDir,
    agent: await start({}),
    async restart(more = {}) {
      await node.agent.kill();
      node.agent = await start(more);
    },
    /** Kills the agent, so that the next must adopt the pod from the runtime. */
    async loseRecord(name) {
      await node.agent.kill();
      const stateDir = join(rootDir, 'caulk/pod-runner');
      const records = readdirSync(stateDir)
        .filter((file) => file.startsWith('run-'))
        .map((file) => join(stateDir, file));
      rmSync(records.find((path) => readFileSync(path, 'utf8').includes(`"name":"${name}"`)));
    },
    add: (name, script, spec = {}, more = {}) =>
      cluster.create(
        PODS,
        pod(name, { nodeName: NODE_NAME, containers: [container(script, more)], ...spec }),
      ),
    async run(name, ...rest) {
      await node.add(name, ...rest);
      return cluster.ready(name);
    },
    async failed(name) {
      await eventually(async () => (await cluster.getPod(name)).status.phase).toBe('Failed');
      return (await cluster.getPod(name)).status;
    },
    hasCondition: (type, status = 'True') =>
      eventually(async () => conditionOf(await cluster.getNode(), type)?.status).toBe(status),
    status: async () => JSON.parse((await node.agent.caulk('status', '-o', 'json')).stdout),
    async expectClean() {
      for (const { metadata } of await cluster.podsOf())
        await cluster.remove(`${PODS}/${metadata.name}`, { gracePeriodSeconds: 0 });
      await eventually(() => node.sandboxes()).toEqual([]);
      await eventually(() => filesOfPods(node.agent)).toEqual([]);
      await eventually(async () => (await node.agent.caulk('leaks')).stdout).toBe('No leaks.\n');
      expect(node.agent.errors()).toEqual([]);
    },
  };
  await cluster.nodeIsReady();
  return node;
}
